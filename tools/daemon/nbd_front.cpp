#include "tools/daemon/nbd_front.hpp"

#include <fcntl.h>

#include "tools/host/directories.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::daemon {
namespace {

// A disk whose paths are down keeps its number, which must not pass to another target's disk.
bool has_lun(const mpio::Disk& disk, uint32_t number) {
    return std::ranges::any_of(disk.paths(), [&](const auto& path) {
        return (path->lists_disk || !path->path().is_active()) &&
               srp::number_of(path->lun.lun) == number;
    });
}

std::string percent_encoded(std::string_view path) {
    std::string encoded;
    for (const char character : path) {
        const auto byte = static_cast<unsigned char>(character);
        if (std::isalnum(byte) != 0 ||
            std::string_view("/._-").find(character) != std::string::npos) {
            encoded += character;
        } else {
            encoded += fmt::format("%{:02X}", byte);
        }
    }
    return encoded;
}

FileDescriptor copy_of(const tools::SharedDescriptor& descriptor) {
    return FileDescriptor(descriptor ? fcntl(descriptor->get(), F_DUPFD_CLOEXEC, 0) : -1);
}

tools::Parcel pack_client(exports::nbd::PausedClient client) {
    return tools::Parcel()
        .set_descriptor("client", tools::share(std::move(client.socket)))
        .set("wwid", client.terms.disk->wwid())
        .set_flag("has_structured_replies", client.terms.has_structured_replies)
        .set_flag("has_block_status", client.terms.has_block_status)
        .set_number("losses_known", client.terms.losses->losses_known);
}

}  // namespace

NbdFront::NbdFront(EventLoop& loop, const Options& options, Estate& estate)
    : loop_(loop), options_(options), estate_(estate), waiting_deadline_(loop, [this] {
          if (!std::exchange(waiting_clients_, {}).empty()) {
              log::error("disconnected the NBD clients of a disk that has not come back");
          }
      }) {}

Result<void> NbdFront::inherit() {
    for (const auto& [name, entry] : estate_.entries_with(Estate::kNbdPrefix)) {
        estate_.keeper().erase(name);
        if (entry.descriptor("client")) {
            waiting_clients_.push_back(entry);
        } else if (options_.nbd_socket &&
                   entry.text("path") == host::absolute_path(*options_.nbd_socket)) {
            TWINPATH_ASSIGN(
                server_, exports::NbdServer::inherit(loop_, copy_of(entry.descriptor("listener"))));
        } else {
            log::warning("NBD is no longer served on {}", quoted_text(entry.text("path")));
            // Destroying it removes the socket's file.
            tools::UnixListener::adopt(loop_, copy_of(entry.descriptor("listener")), nullptr);
        }
    }
    if (!server_) {
        waiting_clients_.clear();
    } else if (const auto timeout = options_.initiator.multipath.no_path_timeout) {
        waiting_deadline_.arm_after(*timeout + options_.connect_timeout);
    }
    return {};
}

Result<void> NbdFront::open() {
    if (is_open_ || !options_.nbd_socket) {
        return {};
    }
    if (!server_) {
        TWINPATH_ASSIGN(server_, exports::NbdServer::create(loop_, *options_.nbd_socket));
    }
    is_open_ = true;
    server_->set_pausing(false);
    for (const auto& [disk, access] : offers_) {
        publish(*disk);
    }
    return {};
}

void NbdFront::close() {
    if (server_) {
        server_->set_pausing(false);  // so that it removes its socket
    }
    server_.reset();
    waiting_clients_.clear();
    is_open_ = false;
}

std::string NbdFront::uri() const {
    return is_open_
               ? "nbd+unix:///?socket=" + percent_encoded(host::absolute_path(*options_.nbd_socket))
               : "";
}

void NbdFront::offer(ServedDisk& disk, Access access) {
    const auto found = std::ranges::find(offers_, &disk, &std::pair<ServedDisk*, Access>::first);
    (found != offers_.end() ? *found : offers_.emplace_back()) = {&disk, access};
    publish(disk);
}

void NbdFront::set_default(ServedDisk& disk) {
    default_ = &disk;
    publish(disk);
}

void NbdFront::publish(ServedDisk& disk) {
    if (!server_) {
        return;
    }
    const Access access =
        std::ranges::find(offers_, &disk, &std::pair<ServedDisk*, Access>::first)->second;
    for (const auto& [view, its_access] :
         {std::pair(&disk.exported, Access::full),
          std::pair(&disk.exported_read_only, Access::read_only)}) {
        if (access == its_access) {
            server_->add_disk(*view, &disk == default_,
                              std::bind_front(has_lun, std::cref(disk.disk)));
            resume_clients_of(*view);
        } else {
            server_->remove_disk(*view);
        }
    }
}

void NbdFront::resume_clients_of(exports::ExportedDisk& disk) {
    std::erase_if(waiting_clients_, [&](const tools::Parcel& client) {
        if (client.text("wwid") != disk.wwid()) {
            return false;
        }
        server_->serve(copy_of(client.descriptor("client")),
                       {.disk = &disk,
                        .has_structured_replies = client.flag("has_structured_replies"),
                        .has_block_status = client.flag("has_block_status"),
                        .losses = mpio::LossCursor{.losses_known = client.number("losses_known")}});
        return true;
    });
}

bool NbdFront::has_client_of(const ServedDisk& disk) const {
    return server_ && (server_->has_client_of(disk.exported) ||
                       server_->has_client_of(disk.exported_read_only));
}

void NbdFront::set_detaching(bool is_detaching) {
    if (server_) {
        server_->set_detaching(is_detaching);
    }
}

void NbdFront::set_pausing(bool is_pausing) {
    if (server_) {
        server_->set_pausing(is_pausing);
    }
}

void NbdFront::bequeath() {
    if (!server_) {
        return;
    }
    std::vector<tools::Parcel> entries = std::exchange(waiting_clients_, {});
    for (exports::nbd::PausedClient& client : server_->take_paused_clients()) {
        entries.push_back(pack_client(std::move(client)));
    }
    entries.push_back(tools::Parcel()
                          .set("path", host::absolute_path(*options_.nbd_socket))
                          .set_descriptor("listener", tools::share(server_->take_listener())));
    for (size_t index = 0; index < entries.size(); ++index) {
        estate_.keeper().put(
            fmt::format("{}{}", Estate::kNbdPrefix, index), entries[index],
            {.patience = estate_.patience_for(options_.initiator.multipath.no_path_timeout)});
    }
    server_.reset();
    is_open_ = false;
}

}  // namespace twinpath::daemon
