-- What each model has cost.
SELECT model, sum(calls)::BIGINT AS calls, sum(cost_usd) AS cost_usd
FROM spend
GROUP BY ALL
ORDER BY cost_usd DESC
