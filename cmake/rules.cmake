# The card's rules come from the tables in csrc/chips/rules/.
set(generated "${PROJECT_BINARY_DIR}/generated")
file(GLOB tables CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/csrc/chips/rules/*.yaml")
file(GLOB generator "${PROJECT_SOURCE_DIR}/tools/*_table/*.py")

set(generated_files "${generated}/chips/rule_tables.cpp")
foreach(table ${tables})
  cmake_path(GET table STEM name)
  list(APPEND generated_files "${generated}/chips/rules/${name}.h" "${generated}/chips/rules/${name}.cpp")
endforeach()

add_custom_command(OUTPUT "${generated}/rules_stamp" BYPRODUCTS ${generated_files}
  COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/generate.py" --rules "${generated}"
  COMMAND "${CMAKE_COMMAND}" -E touch "${generated}/rules_stamp"
  DEPENDS ${tables} ${generator} "${PROJECT_SOURCE_DIR}/tools/generate.py"
  COMMENT "Reading the tables of rules")
add_custom_target(rule_tables DEPENDS "${generated}/rules_stamp")

add_dependencies(foothill_chips rule_tables)
target_sources(foothill_chips PRIVATE ${generated_files})
target_include_directories(foothill_chips PUBLIC "${generated}")

# What `foothill conformance` tries.
file(GLOB operators CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/csrc/ops/npu/*/operators.yaml")
set(probes "${PROJECT_BINARY_DIR}/probes.json")
add_custom_command(OUTPUT "${probes}"
  COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/generate.py" --probes "${probes}"
  COMMAND "${CMAKE_COMMAND}" -E touch "${probes}"
  DEPENDS ${tables} ${operators} ${generator} "${PROJECT_SOURCE_DIR}/tools/generate.py"
  COMMENT "Listing the conformance probes")
add_custom_target(probes ALL DEPENDS "${probes}")
install(FILES "${probes}" DESTINATION foothill)
