-- One row per chat and embedder: its mean margin, its slope per turn and its margin at its last turn.
SELECT model, temperature, embedder, arm, session,
       count(margin) AS scored_turns,
       avg(margin) AS mean_margin,
       CASE WHEN count(margin) > 1 THEN regr_slope(margin, turn) END AS slope,
       arg_max_null(margin, turn) AS last_margin
FROM erosion_margins
GROUP BY ALL
ORDER BY ALL
