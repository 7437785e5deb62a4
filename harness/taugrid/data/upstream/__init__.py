"""Download the τ¹ and τ² repositories at pinned commits, and convert their files to datasets."""
