from foothill.utils.host import PathManager
