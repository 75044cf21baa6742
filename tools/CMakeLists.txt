add_subdirectory(common)
add_subdirectory(export)
add_subdirectory(verbs)
add_subdirectory(target)
