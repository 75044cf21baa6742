#pragma once

// Whether the kernel may kill this process when memory runs out.
namespace twinpath::tools {

// False without CAP_SYS_RESOURCE.
bool claim_oom_exemption();
// For a child, which inherits it. Safe between fork() and exec().
void give_up_oom_exemption();

}  // namespace twinpath::tools
