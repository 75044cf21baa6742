#pragma once

#include <list>

#include "tools/lab/sim/cluster.hpp"

namespace twinpath::sim {

// Does random harm to a cluster, and knows which errors that harm explains.
class Saboteur : Pinned {
public:
    Saboteur(World& world, Judge& judge, Cluster& cluster)
        : world_(world), random_(world.random), judge_(judge), cluster_(cluster) {}

    void strike();
    // Ends every fault at once.
    void relent();
    // From now on no error is explained, except that a flush reports a lost cache.
    void withdraw_excuses() { excuses_ = {.lost_cache = excuses_.lost_cache}; }
    bool explains(const mpio::Request& request, mpio::IoStatus status) const;

private:
    struct Excuses {
        bool outage = false;
        bool medium_error = false;
        bool lost_cache = false;
        bool host_crash = false;
    };

    // The second half of a fault, which is usually its end.
    struct Sequel {
        Sequel(Scheduler& scheduler, const std::function<void()>& sequel)
            : work(sequel), timer(scheduler, sequel) {}

        std::function<void()> work;
        Timer timer;
    };

    Duration draw_duration();
    size_t draw_side() { return random_.below(cluster_.settings.hcas); }
    std::string draw_link_fault();
    void break_link(const SimHca& hca, const std::string& fault);
    void break_one_link();
    void break_all_links();
    void disturb_target();
    void strand_writes();
    void interject();
    void restart_target();
    void cut_power();
    void harm_second_host();
    void restart_host();
    void unplug_hca();
    void administer();
    void later(Duration delay, const std::function<void()>& sequel);

    World& world_;
    Random& random_;
    Judge& judge_;
    Cluster& cluster_;
    Excuses excuses_;
    std::list<Sequel> sequels_;  // of the present host
};

}  // namespace twinpath::sim
