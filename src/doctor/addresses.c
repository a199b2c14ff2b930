/* The settings that hold addresses, which an agent reads only as it uses them. It opens no port and
 * does not talk to etcd. */
#include "doctor/doctor.h"

#include "control/metrics.h"
#include "discovery/etcd/store.h"
#include "topology/routes.h"

static plait_status check_bind(const struct doctor *doctor, struct error *error)
{
    const struct settings *settings = &doctor->settings;
    struct address bound = {0};
    struct endpoints endpoints;
    if (*settings->bind && address_resolve(settings->bind, 0, &bound, &(size_t){1}, error))
        return fail(error, error->status, "bind: %s", error->text);
    /* An agent has been given a port by then. */
    if (!bound.port)
        bound.port = DEFAULT_PORT;
    return endpoints_of_host(&endpoints, &doctor->host, &bound, settings->advertise, error);
}

static plait_status check_metrics(const struct doctor *doctor, struct error *error)
{
    const char *setting = doctor->settings.metrics;
    if (*setting && metrics_parse(setting, &(struct address){0}, &(unsigned long){0}, error))
        return fail(error, error->status, "metrics: %s", error->text);
    return PLAIT_OK;
}

static plait_status check_etcd(const struct doctor *doctor, struct error *error)
{
    struct discovery_config config = {.settings = &doctor->settings};
    struct etcd_store store = {0};
    struct etcd_session session = {0};
    if (etcd_store_init(&store, &config, error) ||
        (*store.endpoints && etcd_session_open(&session, &store, -1, error)))
        return error->status;
    etcd_session_close(&session);
    return PLAIT_OK;
}

void examine_addresses(struct doctor *doctor)
{
    struct error error;
    if (check_bind(doctor, &error))
        put_finding(&doctor->report, FAULT, "%s\nCorrect PLAIT_BIND or PLAIT_ADVERTISE.",
                    error.text);
    if (check_metrics(doctor, &error))
        put_finding(&doctor->report, FAULT, "%s\nCorrect PLAIT_METRICS.", error.text);
    if (check_etcd(doctor, &error))
        put_finding(&doctor->report, ADVICE,
                    "%s\nUntil that is mended, an agent can neither publish in etcd nor find a "
                    "peer by name.",
                    error.text);
}
