-- No two assets wrote the same row of erosion_results.
SELECT model, temperature, embedder, analysis, arm, reference, specification, count(*) AS copies
FROM erosion_results
GROUP BY ALL
HAVING copies > 1
