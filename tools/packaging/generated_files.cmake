# Runs while installing. It makes the man pages and the completion from the program's own --help,
# and puts the program's path into the systemd units and their hook.
foreach(directory bin_dir libexec_dir data_dir man_dir)
  cmake_path(ABSOLUTE_PATH ${directory} BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
endforeach()
set(here "${CMAKE_CURRENT_LIST_DIR}")

# Not in the build directory, where files of root's would be in the way.
execute_process(COMMAND mktemp -d OUTPUT_VARIABLE staging OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)

execute_process(COMMAND "${here}/make-man-pages" "${program}" "${staging}"
                COMMAND_ERROR_IS_FATAL ANY)
file(GLOB pages "${staging}/*.1.gz")
file(INSTALL ${pages} DESTINATION "${man_dir}/man1")

execute_process(COMMAND "${here}/make-completion" "${program}" OUTPUT_FILE "${staging}/twinpath"
                COMMAND_ERROR_IS_FATAL ANY)
file(INSTALL "${staging}/twinpath" DESTINATION "${data_dir}/bash-completion/completions")

configure_file("${here}/systemd/service-hook" "${staging}/service-hook" @ONLY)
file(INSTALL "${staging}/service-hook" DESTINATION "${libexec_dir}/twinpath" USE_SOURCE_PERMISSIONS)
set(service_hook "${libexec_dir}/twinpath/service-hook")

foreach(unit twinpath-attach@.service twinpath-attached@.target twinpath-target@.service
             twinpath-targets.target)
  configure_file("${here}/systemd/${unit}" "${staging}/${unit}" @ONLY)
  file(INSTALL "${staging}/${unit}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/systemd/system")
endforeach()

file(REMOVE_RECURSE "${staging}")
