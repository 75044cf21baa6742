#pragma once

#include "tools/target/scsi/logical_unit.hpp"
#include "tools/target/scsi/reply.hpp"

// The commands by which a disk describes itself.
namespace twinpath::target {

// `unit` is null for a LUN that does not exist.
Outcome report_inquiry(const TaskRequest& request, const LogicalUnit* unit,
                       const TargetOptions& options, const PortTable& ports, Reply& reply);

Outcome report_capacity(const srp::Cdb& cdb, const LogicalUnit& unit, Reply& reply);
Outcome report_mode_pages(const srp::Cdb& cdb, const LogicalUnit& unit, Imitation::WriteCache cache,
                          Reply& reply);
Outcome report_sense(const srp::Cdb& cdb, const scsi::Sense& sense, Reply& reply);
Outcome report_luns(const srp::Cdb& cdb, std::span<const uint32_t> numbers, Reply& reply);

}  // namespace twinpath::target
