#pragma once

#include <map>
#include <set>

#include "tools/target/host/lun_files.hpp"

namespace twinpath::target {

// The images that targets with this state directory have served, so that one that is missing is
// not made anew, and one that has lost its end is not served as if nothing had happened.
class KnownImages {
public:
    static constexpr size_t kMostRecords = 8192;

    KnownImages(events::Sink& events, std::string directory);

    // For a path at which there is no file.
    Result<void> check_never_existed(const std::string& path, const std::optional<Wwid>& wwid);
    // Fails if the image is shorter than it was. The result lasts longer than this object.
    Result<StoreHistory> note(const BackingFile& file);

    // Changes whenever a store has failed to sync.
    uint64_t cache_losses() const;

private:
    std::string file_for(const std::string& image) const;
    Result<std::optional<ImageRecord>> record_at(const std::string& image) const;
    std::optional<ImageRecord> record_of_moved(const Wwid& wwid) const;
    void prune(const std::string& mount_point);
    void forget(const ImageRecord& record);

    events::Sink& events_;
    std::string directory_;
    std::map<std::string, ImageRecord> records_;  // by path, as far as this process has seen
    std::set<std::string> pruned_mounts_;
};

}  // namespace twinpath::target
