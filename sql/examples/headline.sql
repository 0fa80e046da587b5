-- The three primary erosion tests for every model, temperature and embedder.
SELECT model, temperature, embedder, analysis, estimate, ci_low, ci_high, p_adjusted, role
FROM erosion_results
WHERE analysis IN ('control_slope', 'slope_difference', 'final_level')
ORDER BY ALL
