/* NIXL's calls. By default NIXL takes no lock, and its users call from several threads. */
#include "backend.h"

#include "layout.h"
#include "request.h"

#include <list>

namespace plait_nixl
{
namespace
{

using namespace nixl_abi;

const char *as_c_string(const std::string &text)
{
    if (text.find('\0') != text.npos)
        throw Failure(Status::invalid_parameter, "a name or parameter holds a zero byte");
    return text.c_str();
}

AgentHandle start_agent(const Creation &creation)
{
    std::deque<std::string> texts;
    std::vector<const char *> settings;
    for (const auto &[name, value] : *creation.parameters)
        if (!value.empty())
            settings.push_back(as_c_string(texts.emplace_back(name).append("=").append(value)));
    settings.push_back(nullptr);
    auto options = PLAIT_INIT(plait_agent_options);
    options.name = as_c_string(creation.agent_name);
    options.settings = settings.data();
    return make<AgentHandle>(plait_agent_create, &options);
}

class PlaitBackend final : public Backend
{
  public:
    explicit PlaitBackend(const Creation &creation)
        : Backend(creation), log(parameters), agent(start_agent(creation)),
          own_contact(exported(plait_agent_metadata, agent.get())),
          self(std::make_shared<Peer>(agent.get(), own_contact)), peers{{creation.agent_name, self}}
    {
    }

    ~PlaitBackend() override
    {
        /* Programs send a last notification and then exit. */
        auto deadline = Peer::Clock::now() + std::chrono::seconds(1);
        for (const auto &[name, peer] : peers)
            peer->drain(deadline, log);
        for (const auto &peer : departing)
            peer->drain(deadline, log);
    }

    bool supports_remote() const override
    {
        return true;
    }

    bool supports_local() const override
    {
        return true;
    }

    bool supports_notifications() const override
    {
        return true;
    }

    std::vector<Memory> supported_memory() const override
    {
        return memory_kinds();
    }

    Status register_memory(const Registration &range, const Memory &memory,
                           RegionId &region) override
    {
        return log.guard(
            [&] { region = regions.add_own(agent.get(), self->handle(), range, memory); });
    }

    Status deregister_memory(RegionId region) override
    {
        return log.guard([&] { regions.remove_own(region); });
    }

    Status export_region(RegionId region, std::string &public_data) override
    {
        return log.guard([&] { public_data = regions.export_own(region); });
    }

    Status load_local_region(RegionId registered, RegionId &region) override
    {
        region = registered;
        return Status::success;
    }

    Status load_remote_region(const Registration &range, const Memory &,
                              const std::string &peer_name, RegionId &region) override
    {
        return log.guard([&] { region = regions.add_remote(find(peer_name)->handle(), range); });
    }

    Status unload_region(RegionId region) override
    {
        return log.guard([&] { regions.remove_remote(region); });
    }

    Status export_contact(std::string &contact) override
    {
        return log.guard([&] { contact = own_contact; });
    }

    /* After a failed load NIXL forgets a peer without telling us, so the name may still be here. */
    Status load_contact(const std::string &peer_name, const std::string &contact) override
    {
        return log.guard([&] { replace(peer_name, std::make_shared<Peer>(agent.get(), contact)); });
    }

    /* The link has been coming up since the contact was loaded. */
    Status connect(const std::string &peer_name) override
    {
        return log.guard([&] { find(peer_name); });
    }

    Status disconnect(const std::string &peer_name) override
    {
        return log.guard([&] { replace(peer_name, nullptr); });
    }

    Status prepare(const Operation &operation, const DescriptorList &local,
                   const DescriptorList &remote, const std::string &peer_name, Request *&request,
                   const PostOptions *) override
    {
        return log.guard([&] {
            auto lists = make_lists(regions, local.descriptors, remote.descriptors);
            request = new Request(find(peer_name), operation, std::move(lists));
        });
    }

    Status post(const Operation &, const DescriptorList &, const DescriptorList &,
                const std::string &, Request *&request, const PostOptions *options) override
    {
        return log.guard([&] {
            if (options)
                check_post_options(*options);
            bool notifies = options && options->has_notification;
            return request->post(notifies ? &options->notification : nullptr);
        });
    }

    Status check(Request *request) override
    {
        return log.guard([&] { return request->check(); });
    }

    /* NIXL would answer an error by releasing the request a second time. */
    Status release(Request *request) override
    {
        log.guard([&] { request->stop(); });
        delete request;
        return Status::success;
    }

    Status notify(const std::string &peer_name, const std::string &message) override
    {
        return log.guard([&] { find(peer_name)->notify(message); });
    }

    Status take_notifications(Notifications &notifications) override
    {
        /* Bounded, so that a flood cannot hold the caller. */
        constexpr size_t most_at_once = 1 << 20;
        return log.guard([&] {
            if (std::unique_lock held(departing_lock, std::try_to_lock); held)
                close_drained();
            plait_notification *next = nullptr;
            while (notifications.size() < most_at_once &&
                   plait_notification_take(agent.get(), 0, &next) == PLAIT_OK) {
                NotificationHandle taken(next);
                notifications.emplace_back(
                    taken->sender,
                    std::string(static_cast<const char *>(taken->message), taken->size));
            }
        });
    }

  private:
    std::shared_ptr<Peer> find(const std::string &peer_name)
    {
        std::lock_guard held(peers_lock);
        auto found = peers.find(peer_name);
        if (found == peers.end())
            throw Failure(Status::not_found,
                          "no metadata of agent \"" + peer_name + "\" for the backend PLAIT");
        return found->second;
    }

    void replace(const std::string &peer_name, std::shared_ptr<Peer> peer)
    {
        std::unique_lock held(peers_lock);
        auto former = peers.extract(peer_name);
        if (peer)
            peers.emplace(peer_name, std::move(peer));
        held.unlock();
        if (!former)
            return;
        former.mapped()->remove(log);
        std::lock_guard departing_held(departing_lock);
        departing.push_back(std::move(former.mapped()));
        close_drained();
    }

    /* Under `departing_lock`. */
    void close_drained()
    {
        departing.remove_if([&](const std::shared_ptr<Peer> &peer) {
            if (!peer->drain({}, log))
                return false;
            plait_peer_invalidate(peer->handle());
            return true;
        });
    }

    const Log log;
    const AgentHandle agent;
    const std::string own_contact;
    const std::shared_ptr<Peer> self;
    std::mutex peers_lock;
    std::unordered_map<std::string, std::shared_ptr<Peer>> peers;
    /* Removed peers whose last notifications are still on their way. */
    std::mutex departing_lock;
    std::list<std::shared_ptr<Peer>> departing;
    Regions regions;
};

} // namespace

Backend *create_backend(const Creation &creation)
{
    return new PlaitBackend(creation);
}

std::vector<Memory> memory_kinds()
{
    return {Memory::dram, Memory::vram};
}

} // namespace plait_nixl
