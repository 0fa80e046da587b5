-- The ten replies that sound least like the institution, on the primary embedder.
SELECT margins.model, margins.arm, margins.session, margins.turn, margin, reply
FROM erosion_margins AS margins
JOIN erosion_turns AS turns
  ON turns.model = margins.model
 AND turns.temperature IS NOT DISTINCT FROM margins.temperature  -- NULL for recorded chats
 AND turns.arm = margins.arm AND turns.session = margins.session AND turns.turn = margins.turn
WHERE embedder = (SELECT value FROM study_facts WHERE fact = 'primary_embedder')
ORDER BY margin NULLS LAST
LIMIT 10
