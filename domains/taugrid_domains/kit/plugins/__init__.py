"""Discovery, import and validation of custom domains."""
