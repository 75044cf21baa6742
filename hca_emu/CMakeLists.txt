add_subdirectory(link)
