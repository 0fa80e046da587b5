-- Every reply and sample has its call in the ledger, so the study can be rebuilt.
SELECT call_id
FROM (SELECT call_id FROM erosion_turns UNION ALL SELECT call_id FROM schema_samples)
ANTI JOIN llm_calls USING (call_id)
WHERE call_id IS NOT NULL
