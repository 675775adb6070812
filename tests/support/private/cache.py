from fastload._cache.build import compaction, filler
from fastload._cache.build.packed import PackedPaths
from fastload._cache.format import container, folder, identity, manifest, maps, shards
from fastload._cache.read import inspection
from fastload._cache.remote import leases, staging
from fastload._cache.virtual_files import VirtualFiles
