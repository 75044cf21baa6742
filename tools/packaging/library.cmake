include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(private_headers ${CMAKE_INSTALL_INCLUDEDIR}/twinpath/detail)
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

# Adds the headers that `file` includes, directly or not, to `headers`.
function(collect_headers file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(STRINGS ${file} lines REGEX "^#include \"")
  list(TRANSFORM lines REPLACE "^#include \"([^\"]+)\".*" "\\1")
  foreach(header ${lines})
    if(NOT header IN_LIST headers AND NOT header MATCHES "^twinpath/")
      list(APPEND headers ${header})
      collect_headers(${PROJECT_SOURCE_DIR}/${header})
    endif()
  endforeach()
  set(headers ${headers} PARENT_SCOPE)
endfunction()

set(headers)
foreach(name blocking_disk disk verbs)
  set(header ${PROJECT_SOURCE_DIR}/tools/library/include/twinpath/${name}.hpp)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/twinpath)
  collect_headers(${header})
endforeach()
foreach(header ${headers})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${PROJECT_SOURCE_DIR}/${header} DESTINATION ${private_headers}/${folder})
endforeach()

set(libraries)
collect_libraries(twinpath_disk)
collect_libraries(twinpath_verbs)
install(TARGETS ${libraries} EXPORT twinpath
  ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/twinpath
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${private_headers})
install(EXPORT twinpath NAMESPACE twinpath:: FILE twinpath-targets.cmake DESTINATION ${package_dir})

write_basic_package_version_file(twinpath-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES twinpath-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/twinpath-config-version.cmake
  DESTINATION ${package_dir})
