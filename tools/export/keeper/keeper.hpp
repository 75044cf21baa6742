#pragma once

namespace twinpath::exports {

// The whole life of a keeper: the process that holds an attach's devices, mounts and sockets open,
// so that they outlast it. It never touches a disk. If no successor claims them in time, it fails
// their I/O and has them removed. Gives the exit status.
int run_keeper();

}  // namespace twinpath::exports
