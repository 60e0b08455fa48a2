# Each family's argument structs and entries, and the type stubs, come from its operators.yaml.
set(generated "${PROJECT_BINARY_DIR}/generated")
file(GLOB tables CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/csrc/ops/npu/*/operators.yaml")
file(GLOB generator "${PROJECT_SOURCE_DIR}/tools/operator_table/*.py")

set(generated_files)
foreach(table ${tables})
  cmake_path(GET table PARENT_PATH folder)
  cmake_path(GET folder FILENAME family)
  set(stem "${generated}/ops/npu/${family}/operators")
  list(APPEND generated_files "${stem}.h" "${stem}.cpp")
endforeach()

add_custom_command(OUTPUT "${generated}/stamp" BYPRODUCTS ${generated_files}
  COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/generate.py" --build "${generated}"
  COMMAND "${CMAKE_COMMAND}" -E touch "${generated}/stamp"
  DEPENDS ${tables} ${generator} "${PROJECT_SOURCE_DIR}/tools/generate.py"
    "${PROJECT_SOURCE_DIR}/src/foothill/missing_operators.json"
  COMMENT "Reading the tables of operators")
add_custom_target(operator_tables DEPENDS "${generated}/stamp")

add_dependencies(foothill_ops operator_tables)
target_sources(foothill_ops PRIVATE ${generated_files})
target_include_directories(foothill_ops PRIVATE "${generated}")
install(DIRECTORY "${generated}/torch_npu-stubs" DESTINATION .)
install(FILES "${generated}/operators.json" DESTINATION foothill)
