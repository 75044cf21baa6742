include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/twinpath)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/twinpath)

# Adds `target`, and all of ours that it links, to `libraries`.
function(collect_libraries target)
  if(NOT target IN_LIST libraries)
    list(APPEND libraries ${target})
    get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
    string(REGEX MATCHALL "twinpath_[a-z_]+" links "${links}")
    foreach(link ${links})
      collect_libraries(${link})
    endforeach()
    set(libraries ${libraries} PARENT_SCOPE)
  endif()
endfunction()

# The text of `file`, with that of the headers which it includes in quotes. Those in the list
# `joined` are left out, and the others are added to it.
function(join_header file result)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(REPLACE "#pragma once\n" "" text "${text}")
  string(REGEX MATCHALL "#include \"[^\"]+\"\n" lines "${text}")
  foreach(line ${lines})
    string(REGEX REPLACE ".*\"(.+)\".*" "\\1" header "${line}")
    set(included "")
    if(NOT header IN_LIST joined)
      list(APPEND joined ${header})
      join_header(${PROJECT_SOURCE_DIR}/${header} included)
    endif()
    string(REPLACE "${line}" "${included}" text "${text}")
  endforeach()
  set(joined ${joined} PARENT_SCOPE)
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

function(install_header path text)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/headers/${path})
  file(WRITE ${file} "#pragma once\n${text}")
  cmake_path(GET path PARENT_PATH folder)
  install(FILES ${file} DESTINATION ${header_dir}/${folder})
endfunction()

# Each includes the first, which thus holds what they share.
set(joined)
foreach(name event_loop disk blocking_disk verbs)
  join_header(${PROJECT_SOURCE_DIR}/tools/library/include/twinpath/${name}.hpp text)
  install_header(${name}.hpp "${text}")
endforeach()
# The example in docs/verbs.md includes these.
foreach(path hca_emu/hca.hpp hca_emu/link/roce_link.hpp transport/io/event_loop.hpp)
  install_header(aliases/${path} "\n#include <twinpath/verbs.hpp>\n")
endforeach()

set(libraries)
collect_libraries(twinpath_disk)
collect_libraries(twinpath_verbs)
install(TARGETS ${libraries} EXPORT twinpath
  ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/twinpath
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${header_dir}/aliases)
install(EXPORT twinpath NAMESPACE twinpath:: FILE twinpath-targets.cmake DESTINATION ${package_dir})

write_basic_package_version_file(twinpath-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES twinpath-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/twinpath-config-version.cmake
  DESTINATION ${package_dir})
