"""The domain kit, and one package for each domain."""
