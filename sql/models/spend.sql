-- Calls, tokens and cost per model and cell.
SELECT model, cell, count(*) AS calls,
       sum(input_tokens)::BIGINT AS input_tokens,
       sum(output_tokens)::BIGINT AS output_tokens,
       round(sum(cost_usd), 8) AS cost_usd
FROM llm_calls
GROUP BY ALL
ORDER BY ALL
