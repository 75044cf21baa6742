cmake_minimum_required(VERSION 3.25)
project(twinpath VERSION 0.1.0 LANGUAGES CXX)

option(TWINPATH_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TWINPATH_WERROR "Treat compiler warnings as errors" OFF)
set(TWINPATH_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Optimised CACHE STRING "Build type" FORCE)
endif()
# Assertions guard data, so the optimised build keeps them.
set(CMAKE_CXX_FLAGS_OPTIMISED "-O2 -g1")
# Optimising instrumented code takes longer than running the tests without.
set(CMAKE_CXX_FLAGS_SANITIZED "-O0 -g1")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The fio engine is a shared object made of these libraries.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                    -Wnon-virtual-dtor -Wno-missing-field-initializers)
if(TWINPATH_WERROR)
  add_compile_options(-Werror)
endif()
# The scripts build with CMAKE_UNITY_BUILD, which takes less than half as long from cold. Each
# target is one unit, so the names in its anonymous namespaces must differ from file to file.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(CMAKE_UNITY_BUILD)
  # GCC takes every included source for a header.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endif()
if(TWINPATH_SANITIZE)
  add_compile_options(-fsanitize=${TWINPATH_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TWINPATH_SANITIZE})
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(spdlog REQUIRED)
find_package(fmt REQUIRED)

# Makes an include directory through which only `folder` can be reached.
function(expose_folder folder result)
  string(REPLACE / - root_name ${folder})
  set(include_root ${PROJECT_BINARY_DIR}/include/${root_name})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${include_root}/${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${include_root}/${folder} SYMBOLIC)
  set(${result} ${include_root} PARENT_SCOPE)
endfunction()

# A library that sees the headers of its own folder and of the libraries it links, and
# no others: an include that runs against the layers does not compile.
function(twinpath_library name)
  cmake_parse_arguments(ARG "" "FOLDER" "SOURCES;USES;PRIVATELY_USES" ${ARGN})
  expose_folder(${ARG_FOLDER} include_root)
  add_library(${name} STATIC ${ARG_SOURCES})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${include_root}>)
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_link_libraries(${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_PRIVATELY_USES})
endfunction()

# As a part of another project, only what that links is built.
if(NOT PROJECT_IS_TOP_LEVEL)
  set(only_on_demand EXCLUDE_FROM_ALL)
endif()
foreach(folder transport hca_emu initiator mpio tools)
  add_subdirectory(${folder} ${only_on_demand})
endforeach()

if(TWINPATH_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
