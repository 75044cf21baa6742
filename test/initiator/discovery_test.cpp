#include "test/support/workload.hpp"

namespace twinpath::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using verbs::PnpKind;

class PlugAndPlay : public testing::Test, public Stack {
protected:
    std::unique_ptr<verbs::PnpSubscription> record(verbs::DeviceTree& tree) {
        return tree.subscribe([this](const verbs::PnpEvent& event, verbs::ConsumerContext&) {
            kinds.push_back(event.kind);
        });
    }

    // The controller that hca0 reaches, after the target has restarted under another GUID.
    bool has_seen_new_target() const {
        return host->tree.controllers().contains(
            {target.options.guid, host->hcas[0].device->attributes().ca_guid});
    }

    // Without Multipath, whose rejected logins would ask for a sweep.
    void replace_target() {
        start();
        host->multipath.reset();
        scheduler.run_for(1s);
        target.options.guid = verbs::Guid{0x9999};
        serve(target);
        scheduler.run_for(1s);
        ASSERT_FALSE(has_seen_new_target());
    }

    // Why hca0 gets no path to `portal`.
    std::string complaint(const Endpoint& portal, std::optional<srp::PortId> target_id = {}) {
        SimHost other(scheduler);
        other.multipath = must(mpio::Multipath::create(scheduler, events, other.tree,
                                                       other.discovery, options, nullptr));
        const auto hca = must(other.tree.add_hca("hca0", make_hca(0, 2).device));
        must(other.discovery.add_portal(hca, portal, target_id));
        scheduler.run_for(3s);
        const mpio::MonitoredPaths& paths = other.multipath->paths();
        const std::optional<Error> error =
            paths.empty() ? other.discovery.portals()[0].last_error : paths[0]->path->last_error();
        return error.value().message;
    }

    std::vector<PnpKind> kinds;
};

TEST_F(PlugAndPlay, ReplaysThePresentWithParentsFirstAndRemovesChildrenFirst) {
    start();
    must(host->tree.remove_hca("hca1"));
    const auto subscription = record(host->tree);
    EXPECT_THAT(std::exchange(kinds, {}),
                ElementsAre(PnpKind::hca_added, PnpKind::port_active, PnpKind::unit_added,
                            PnpKind::controller_added, PnpKind::path_added));
    host->hcas[0].fault("down");
    scheduler.run_for(1ms);
    must(host->tree.remove_hca("hca0"));
    EXPECT_THAT(kinds,
                ElementsAre(PnpKind::port_down, PnpKind::path_removed, PnpKind::controller_removed,
                            PnpKind::unit_removed, PnpKind::hca_removed));
}

TEST_F(PlugAndPlay, OneControllerBehindTwoHcasIsTwoObjectsWithTheirOwnContexts) {
    start();
    std::map<verbs::ControllerKey, std::string> locations;
    std::vector<std::string> removed;
    const auto subscription =
        host->tree.subscribe([&](const verbs::PnpEvent& event, verbs::ConsumerContext& context) {
            if (event.kind == PnpKind::controller_added) {
                EXPECT_EQ(context, nullptr);
                context = &(locations[event.controller->key] = event.controller->location());
            } else if (event.kind == PnpKind::controller_removed) {
                removed.push_back(*static_cast<std::string*>(context));
            }
        });
    ASSERT_EQ(locations.size(), 2);
    EXPECT_EQ(locations.begin()->first.ioc_guid, locations.rbegin()->first.ioc_guid);
    EXPECT_NE(locations.begin()->second, locations.rbegin()->second);

    must(host->tree.remove_hca("hca0"));
    EXPECT_THAT(removed, ElementsAre(testing::StartsWith("hca0/")));
    EXPECT_EQ(host->tree.controllers().size(), 1);
    EXPECT_EQ(host->path(1).path->login_count(), 1);
    plug_in(*host, 0);
    await_paths(2);
}

TEST_F(PlugAndPlay, SweepsOnDemand) {
    replace_target();
    host->discovery.sweep();
    await([&] { return has_seen_new_target(); }, 10ms);
    scheduler.run_for(10ms);
    EXPECT_EQ(host->tree.controllers().size(), 2);
}

TEST_F(PlugAndPlay, SweepsWhenAPortComesUp) {
    replace_target();
    host->hcas[0].fault("down for 1ms");
    EXPECT_LT(time_until([&] { return has_seen_new_target(); }), 10ms);
}

TEST_F(PlugAndPlay, SweepsOnATimer) {
    replace_target();
    EXPECT_GT(time_until([&] { return has_seen_new_target(); }, 30s), 20s);
}

TEST_F(PlugAndPlay, SilenceRemovesNothing) {
    start();
    host->fault_all("cut");
    scheduler.run_for(40s);
    EXPECT_EQ(host->tree.controllers().size(), 2);
    EXPECT_TRUE(host->discovery.portals()[0].last_error);
}

TEST_F(PlugAndPlay, HcasComeAndGoUnderLoadAndLeaveNothingBehind) {
    start();
    Workload load(*this, disk());
    for (size_t round = 0; round < 6; ++round) {
        const size_t hca = round % 2;
        scheduler.run_for(2ms);
        const std::weak_ptr<verbs::HcaNode> node = host->tree.hcas().front();
        must(host->tree.remove_hca(node.lock()->name));
        EXPECT_TRUE(node.expired());
        EXPECT_EQ(host->hcas[hca].device->usage(), verbs::DeviceUsage{});
        EXPECT_EQ(disk().paths().size(), 1);
        plug_in(*host, hca);
        await_paths(2);
    }
    load.stop();
    EXPECT_EQ(load.errors, 0);
    EXPECT_TRUE(load.matches(store()));
}

TEST_F(PlugAndPlay, RemovingAPortalRemovesItsPath) {
    start();
    must(host->discovery.remove_portal("hca0", target.ports[0].portal()));
    EXPECT_EQ(disk().paths().size(), 1);
    EXPECT_EQ(host->tree.units().size(), 1);
}

TEST_F(PlugAndPlay, HcaAndPortHandlesGiveTheHcasOwnDmaAdapter) {
    start();
    const auto& hcas = host->tree.hcas();
    Buffer buffer(512);
    const verbs::DmaMapping mapping =
        must(verbs::PortHandle{hcas[0]}.dma_adapter().map(buffer, verbs::DmaDirection::to_device));
    EXPECT_TRUE(hcas[0]->dma_adapter().address_of(buffer));
    EXPECT_FALSE(hcas[1]->dma_adapter().address_of(buffer));
}

TEST_F(PlugAndPlay, NodeOutlivesItsTree) {
    const SimHca hca = make_hca(0, 1);
    auto tree = std::make_unique<verbs::DeviceTree>();
    const auto node = must(tree->add_hca("hca0", hca.device));
    const auto subscription = record(*tree);
    tree.reset();
    kinds.clear();
    hca.fault("down");
    scheduler.run_for(1ms);
    EXPECT_TRUE(kinds.empty());
    EXPECT_EQ(node->dma_adapter().live_mappings(), 0);
}

TEST_F(PlugAndPlay, RemovedNodeDoesNotSpeakForItsNamesake) {
    verbs::DeviceTree tree;
    const SimHca old_hca = make_hca(0, 1);
    const auto removed = must(tree.add_hca("hca0", old_hca.device));
    must(tree.remove_hca("hca0"));
    const auto namesake = must(tree.add_hca("hca0", make_hca(0, 2).device));
    old_hca.fault("down");
    scheduler.run_for(1ms);
    EXPECT_EQ(namesake->port_state, verbs::PortState::active);
}

TEST_F(PlugAndPlay, MisuseIsRefused) {
    start();
    const Endpoint portal = target.ports[0].portal();
    const auto hca = host->tree.find_hca("hca0");
    EXPECT_TRUE(fails_with(host->tree.add_hca("hca0", make_hca(0, 2).device), Errc::in_use));
    EXPECT_TRUE(fails_with(host->tree.add_hca("again", hca->device), Errc::in_use));
    EXPECT_TRUE(fails_with(host->tree.remove_hca("hca7"), Errc::not_found));
    EXPECT_TRUE(fails_with(host->discovery.add_portal(hca, portal), Errc::in_use));
    EXPECT_TRUE(fails_with(host->discovery.remove_portal("hca1", portal), Errc::not_found));
    must(host->tree.remove_hca("hca0"));
    EXPECT_TRUE(fails_with(host->discovery.add_portal(hca, portal), Errc::invalid_handle));
}

TEST_F(PlugAndPlay, FiveWaysToFailALoginGiveFiveMessagesWithANextStep) {
    target.options.max_channels = 2;
    start();
    const Endpoint portal = target.ports[0].portal();
    const std::string no_resources = complaint(portal);
    const std::string wrong_port = complaint({portal.address, 1234});
    const std::string wrong_id = complaint(portal, srp::PortId{1, verbs::Guid{2}});
    const std::string nobody = complaint({IpAddress::from_v4(0x0a000909), portal.port});
    target.options.allowed_initiators = {srp::PortId{}};
    serve(target);
    const std::string denied = complaint(portal);

    EXPECT_THAT(no_resources, HasSubstr("out of resources"));
    EXPECT_THAT(wrong_port, HasSubstr("listen"));
    EXPECT_THAT(wrong_id, HasSubstr("--target-id"));
    EXPECT_THAT(nobody, HasSubstr("nothing answers"));
    EXPECT_THAT(denied, HasSubstr("denies access"));
    const std::set messages{no_resources, wrong_port, wrong_id, nobody, denied};
    EXPECT_EQ(messages.size(), 5);
    EXPECT_THAT(messages, testing::Each(HasSubstr("; ")));
}

}  // namespace
}  // namespace twinpath::test
