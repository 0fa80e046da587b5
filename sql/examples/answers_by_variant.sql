-- How often each value is chosen under each wording of the schema.
SELECT model, temperature, method, field, value, variant, avg(probability) AS share
FROM schema_distributions
GROUP BY ALL
ORDER BY ALL
