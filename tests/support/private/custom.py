from fastload._pipeline.scan import caching
