#pragma once

namespace twinpath::tools {

// The kernel frees memory by writing to disks. A process that serves one must therefore never wait
// for memory itself. Without the privilege these calls do nothing.

// For the thread that serves the disk, and its process: no allocation waits for writeback, no page
// is taken away, and the process is not killed when memory runs out.
void prepare_for_memory_pressure();
// For a child, which inherits some of that. Safe between fork() and exec().
void give_up_memory_privileges();

}  // namespace twinpath::tools
