-- How many replies of each status every arm or variant has.
SELECT 'erosion' AS experiment, model, temperature, arm, status, count(*) AS replies
FROM erosion_turns GROUP BY ALL
UNION ALL
SELECT 'schema', model, temperature, variant, status, count(*)
FROM schema_samples GROUP BY ALL
ORDER BY ALL
