# What the Python package gets besides its sources. The build folder has the same layout, so it can
# stand in for an installed package.
include(CMakePackageConfigHelpers)

file(STRINGS "${PROJECT_SOURCE_DIR}/pyproject.toml" version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" FOOTHILL_VERSION "${version_line}")

configure_file(csrc/api/foothill.h include/foothill.h COPYONLY)
configure_file(cmake/foothill-config.cmake.in cmake/foothill-config.cmake @ONLY)
write_basic_package_version_file(cmake/foothill-config-version.cmake
  VERSION ${FOOTHILL_VERSION} COMPATIBILITY SameMajorVersion)

# torch_npu takes its version from the PyTorch that it is for. Its metadata is an egg-info because
# the wheel builder drops every nested dist-info.
set(egg_info metadata/torch_npu.egg-info)
file(CONFIGURE OUTPUT ${egg_info}/PKG-INFO CONTENT [[
Metadata-Version: 2.1
Name: torch_npu
Version: @TORCH_RELEASE@
Summary: Foothill's stand-in for torch_npu, which computes on the CPU
]])
file(CONFIGURE OUTPUT ${egg_info}/entry_points.txt CONTENT [[
[torch.backends]
torch_npu = foothill._activation:autoload
]])
file(CONFIGURE OUTPUT ${egg_info}/top_level.txt CONTENT "torch_npu\n")

# The last folder is the environment's lib/, where conda keeps the libstdc++ that its PyTorch needs.
set_target_properties(foothill _C _chips PROPERTIES
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../torch/lib;$ORIGIN/../../..")
install(TARGETS foothill _C _chips LIBRARY DESTINATION foothill)
foreach(folder cmake include metadata)
  install(DIRECTORY "${PROJECT_BINARY_DIR}/${folder}" DESTINATION foothill)
endforeach()
install(FILES src/foothill.pth DESTINATION .)

# The package carries its own Highway, under another name: a process loads one library of each name,
# and JPEG XL's may be another version. With a name of the same length, no tool is needed to rename.
get_target_property(highway_type hwy::hwy TYPE)
if(highway_type STREQUAL SHARED_LIBRARY)
  get_target_property(highway_library hwy::hwy LOCATION)
  set(own_highway "${PROJECT_BINARY_DIR}/libfhw.so.1")
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${Python_EXECUTABLE}" -c [[
import pathlib, sys
source, copy = map(pathlib.Path, sys.argv[1:])
renamed = source.read_bytes().replace(b"libhwy.so.1\0", b"libfhw.so.1\0")
if not copy.exists() or copy.read_bytes() != renamed:
    copy.write_bytes(renamed)
]] "${highway_library}" "${own_highway}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${highway_library}")
  set_target_properties(hwy::hwy PROPERTIES IMPORTED_CONFIGURATIONS ""
    IMPORTED_LOCATION "${own_highway}" IMPORTED_LOCATION_RELEASE "${own_highway}"
    IMPORTED_SONAME libfhw.so.1 IMPORTED_SONAME_RELEASE libfhw.so.1)
  install(FILES "${own_highway}" DESTINATION foothill)
endif()
