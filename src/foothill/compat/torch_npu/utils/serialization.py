from foothill.utils.host import save_async
from torch import load, save
