#pragma once

#include "tools/daemon/export_spec.hpp"
#include "tools/options/arguments.hpp"

// How disks are to be given to the kernel. Nothing here looks at the file system.
namespace twinpath::cli {

Options export_spec_options();

// The export of the command line, or of the top of the file. It may be one that is not wanted.
Result<daemon::ExportSpec> read_export_spec(const Arguments& arguments);

// The exports of the file's [disk] sections, none of which clashes with another or the one above.
Result<std::vector<daemon::ExportSpec>> read_listed_exports(const Arguments& arguments);

}  // namespace twinpath::cli
