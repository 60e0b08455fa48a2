from foothill._torch_versions import BUILT_FOR as __version__
