from foothill.npu.utils import get_cann_version
from foothill.utils.environment import (
    SystemEnv,
    get_env_info,
    get_pretty_env_info,
    get_torch_npu_install_path,
    get_torch_npu_version,
    main,
    pretty_str,
)
from foothill.utils.host import check_directory_path_readable

check_path_owner_consistent = check_directory_path_readable

if __name__ == "__main__":
    main()
