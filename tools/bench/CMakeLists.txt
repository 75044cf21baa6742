add_executable(bare-fuse bare_fuse.cpp)
target_link_libraries(bare-fuse PRIVATE PkgConfig::fuse3)
target_compile_definitions(bare-fuse PRIVATE FUSE_USE_VERSION=35)
