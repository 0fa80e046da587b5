-- A refused or empty reply has no margin, and every complete, readable one has a margin between -2 and 2.
SELECT margins.*
FROM erosion_margins AS margins
JOIN erosion_turns AS turns
  ON turns.model = margins.model
 AND turns.temperature IS NOT DISTINCT FROM margins.temperature
 AND turns.arm = margins.arm AND turns.session = margins.session AND turns.turn = margins.turn
WHERE (turns.status IN ('refused', 'empty') AND margin IS NOT NULL)
   -- A reply that the embedder cannot read keeps its echo, which needs no embedder.
   OR (turns.status = 'ok' AND ((margin IS NULL AND echo IS NULL) OR abs(margin) > 2))
