"""Reading a schema, deriving its variants, proving them isomorphic, and putting them to each provider."""
