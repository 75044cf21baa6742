# A user's project. It fetches Twinpath if TWINPATH_URL is set, and else finds it installed.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

if(TWINPATH_URL)
  include(FetchContent)
  FetchContent_Declare(twinpath GIT_REPOSITORY ${TWINPATH_URL} GIT_TAG main)
  FetchContent_MakeAvailable(twinpath)
else()
  find_package(twinpath 0.1 REQUIRED)
endif()

add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE twinpath::disk twinpath::verbs)

if(MANUAL_EXAMPLES)
  add_executable(library_example ${MANUAL_EXAMPLES}/library.cpp)
  target_link_libraries(library_example PRIVATE twinpath::disk)
  add_executable(verbs_example ${MANUAL_EXAMPLES}/verbs.cpp)
  target_link_libraries(verbs_example PRIVATE twinpath::verbs)
endif()
