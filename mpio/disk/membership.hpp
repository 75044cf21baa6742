#pragma once

#include <map>
#include <set>

#include "mpio/disk/disk_path.hpp"

namespace twinpath::mpio {

// Decides which paths reach one disk's medium. An equal WWID is not enough: the clones of a target
// share theirs, and so may the units of one target.
class Membership {
public:
    // `is_declared_one` is the user's word that all targets with this WWID serve one medium.
    Membership(scsi::LunInfo lun, bool is_declared_one)
        : identity_(std::move(lun)), is_declared_one_(is_declared_one) {}

    // As the latest path that was admitted shows it.
    const scsi::LunInfo& identity() const { return identity_; }
    // Whether the paths lead to several machines or processes, each with a cache of its own.
    bool spans_nodes() const;

    // Whether this LUN goes by the disk's name. Its path has yet to be admitted.
    bool matches(const scsi::LunInfo& lun) const;
    // For a path whose latest scan found such a LUN. Returns why it stays out, or else nothing.
    std::string admit(const DiskPath& path, const DiskPaths& paths);

private:
    // What stood behind a portal when a path last looked.
    struct Port {
        static Port behind(const DiskPath& path);
        bool is_of_same_node_as(const Port& other) const;
        bool is_partner_of(const Port& other) const;

        Endpoint portal;
        verbs::Guid guid{};
        std::optional<uint64_t> instance;
        scsi::AluaPort alua;
        std::vector<scsi::AluaPort> all_alua_ports;
    };

    std::string check_geometry(const DiskPath& path) const;
    std::string check_medium(const DiskPath& path, const DiskPaths& paths);
    bool is_one_medium(const Port& newcomer, const Port& member) const;
    std::string explain(const Port& newcomer, const Port& member) const;
    std::string with_next_step(const std::string& cause) const;

    scsi::LunInfo identity_;
    bool is_declared_one_;
    std::map<Endpoint, Port> members_;
    std::set<Endpoint> measured_;  // the members that have shown the disk's size
};

}  // namespace twinpath::mpio
