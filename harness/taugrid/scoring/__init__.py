"""Everything computed for one episode: checks, official and verified scores, partial credit and activity."""
