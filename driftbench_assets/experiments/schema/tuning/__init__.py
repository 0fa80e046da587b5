"""`tune`: the search for better descriptions and option orders, and the one test of its winner."""
