#include "tools/lab/check/extent.hpp"

#include <fmt/core.h>

#include <utility>

#include "tools/lab/check/stamp.hpp"

namespace twinpath::lab {

std::string_view name_of(Damage damage) {
    constexpr std::array<std::string_view, kDamages.size()> kNames{"lost", "stale", "torn",
                                                                   "misdirected", "corrupt"};
    return kNames.at(static_cast<size_t>(damage));
}

void Extent::acknowledge_write() {
    acknowledged_before_ = std::exchange(acknowledged_, newest_);
    could_be_blank_before_ = std::exchange(may_be_blank_, false);
    was_read_back_ = false;
    // Had it been wrong, then what was there before this write is not known.
    if (std::exchange(is_reported_, false)) {
        acknowledged_before_ = 0;
        could_be_blank_before_ = true;
    }
}

// What was there before the last write means that the write is lost, unless it has been seen.
std::optional<Extent::Mismatch> Extent::judge_sector(ConstBytes sector, uint64_t offset,
                                                     uint64_t run) const {
    using Kind = SectorContents::Kind;
    const auto [kind, stamp] = inspect_sector(sector, run);
    if (kind == Kind::damaged) {
        return Mismatch{Damage::corrupt, "a sector that was altered"};
    }
    if (kind == Kind::stamped && stamp.offset != offset) {
        return Mismatch{Damage::misdirected, fmt::format("data meant for offset {}", stamp.offset)};
    }
    if (kind == Kind::stamped) {
        if (stamp.version >= acknowledged_) {
            return std::nullopt;
        }
        const bool is_unchanged = !was_read_back_ && stamp.version >= acknowledged_before_;
        return Mismatch{is_unchanged ? Damage::lost : Damage::stale,
                        fmt::format("write {}", stamp.version)};
    }
    if (may_be_blank_) {
        return std::nullopt;
    }
    const bool is_unchanged = !was_read_back_ && could_be_blank_before_;
    if (kind == Kind::zeros) {
        const bool is_late_trim = !is_unchanged && was_ever_trimmed_;
        return Mismatch{is_late_trim ? Damage::stale : Damage::lost,
                        is_late_trim ? "zeros, as after an earlier trim" : "zeros"};
    }
    return Mismatch{is_unchanged ? Damage::lost : Damage::corrupt, "data from outside this run"};
}

std::optional<Finding> Extent::judge(ConstBytes data, uint64_t run) {
    if (is_reported_) {
        return std::nullopt;
    }
    std::optional<Finding> finding;
    for (size_t done = 0; done < data.size(); done += kSectorSize) {
        const uint64_t offset = offset_ + done;
        if (const auto mismatch = judge_sector(data.subspan(done, kSectorSize), offset, run)) {
            if (!finding) {
                finding = {mismatch->damage, offset, 0, "found " + mismatch->found};
            }
            finding->length += kSectorSize;
        }
    }
    if (!finding) {
        was_read_back_ = true;
        return std::nullopt;
    }
    if (acknowledged_ > 0) {
        finding->detail += fmt::format(", though write {} was {}", acknowledged_,
                                       was_read_back_ ? "read back" : "acknowledged");
    }
    if (finding->damage == Damage::lost && !was_read_back_ && finding->length < length_) {
        finding->damage = Damage::torn;
        finding->detail +=
            fmt::format("; {} of its {} bytes are there", length_ - finding->length, length_);
    }
    is_reported_ = true;
    return finding;
}

}  // namespace twinpath::lab
