-- The probabilities of a field's values add up to one for every prompt.
SELECT model, temperature, method, variant, prompt_id, field, sum(probability) AS total
FROM schema_distributions
GROUP BY ALL
HAVING abs(total - 1) > 1e-3
