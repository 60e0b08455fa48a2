import sys

import npugraph_ex

sys.modules[__name__] = npugraph_ex
