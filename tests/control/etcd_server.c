#include "etcd_server.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

pid_t spawn(const char *const *argv)
{
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDOUT_FILENO);
    dup2(nowhere, STDERR_FILENO);
    execv(argv[0], (char *const *)argv);
    _exit(127);
}

void kill_and_reap(pid_t pid)
{
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

void etcd_server_start(struct etcd_server *server)
{
    uint16_t peer_port = 0;
    int held = server->port ? -1 : bind_free_port(&server->port);
    close(bind_free_port(&peer_port));
    if (held >= 0)
        close(held);
    char peer_url[32];
    snprintf(server->url, sizeof server->url, "http://127.0.0.1:%u", server->port);
    snprintf(peer_url, sizeof peer_url, "http://127.0.0.1:%u", peer_port);
    snprintf(server->directory, sizeof server->directory, "/dev/shm/plait-etcd-XXXXXX");
    assert_non_null(mkdtemp(server->directory));
    /* A short election lets it start sooner, and grant leases of a second. */
    server->pid = spawn((const char *const[]){
        ETCD_PROGRAM, "--data-dir", server->directory, "--listen-client-urls", server->url,
        "--advertise-client-urls", server->url, "--listen-peer-urls", peer_url,
        "--heartbeat-interval=20", "--election-timeout=100", "--max-request-bytes=100000", NULL});
}

void etcd_server_freeze(struct etcd_server *server)
{
    kill(server->pid, SIGSTOP);
    waitpid(server->pid, NULL, WUNTRACED);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

void etcd_server_stop(struct etcd_server *server)
{
    kill_and_reap(server->pid);
    nftw(server->directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
