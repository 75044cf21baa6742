set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
set(examples ${CMAKE_INSTALL_DOCDIR}/examples)

install(TARGETS twinpath)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)
install(DIRECTORY examples/ ../lab/scenarios DESTINATION ${examples})
install(DIRECTORY ../fio/jobs/ DESTINATION ${examples}/fio)
install(FILES 61-twinpath.rules DESTINATION lib/udev/rules.d)

if(TARGET twinpath-preload)
  install(TARGETS twinpath-preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/twinpath)
endif()
# The engine is built only where fio's headers are at hand.
if(TARGET twinpath-fio)
  install(TARGETS twinpath-fio LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/twinpath OPTIONAL)
endif()

# The prefix is known only when installing.
file(GENERATE OUTPUT install_generated.cmake CONTENT "
  set(program \"$<TARGET_FILE:twinpath>\")
  set(bin_dir \"${CMAKE_INSTALL_BINDIR}\")
  set(libexec_dir \"${CMAKE_INSTALL_LIBEXECDIR}\")
  set(data_dir \"${CMAKE_INSTALL_DATADIR}\")
  set(man_dir \"${CMAKE_INSTALL_MANDIR}\")
  include(\"${CMAKE_CURRENT_SOURCE_DIR}/generated_files.cmake\")\n")
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install_generated.cmake)
