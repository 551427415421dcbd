"""All that needs Gymnasium or NumPy, which take longer to import than the rest of the package."""
