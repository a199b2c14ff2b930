/* `plait nixl-plugin-dir`. NIXL searches one directory for plugins, and its own may be read-only,
 * so we make a directory of links in the user's cache.
 *
 * NIXL's plugins find their libraries at $ORIGIN/.. and $ORIGIN/../../NAME.libs, and $ORIGIN is
 * the directory of the link, not of its target. So the two levels above are mirrored too, which
 * also serves our wheel's libraries:
 *
 *   nixl-HASH/NAME.libs   nixl-HASH/lib/LIBRARY.so   nixl-HASH/lib/plugins/PLUGIN.so
 *
 * HASH stands for the two installations. Every run for them makes the same links, so the ranks of a
 * job may all run this at once.
 *
 * It is not in the Python package, since NIXL's C++ programs need it where there is no Python. */
#include "commands.h"
#include "common/text.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PLUGIN "libplugin_PLAIT.so"
#define OUR_PLUGINS "/lib/plugins"
/* In a directory that we made: a link to the one that the user had chosen before. */
#define CHOSEN ".chosen"

/* Which of several installed builds of NIXL is used is up to its Python package. */
static const char list_mappings[] = "import sys\n"
                                    "sys.path = [path for path in sys.path if path]\n"
                                    "import nixl._api\n"
                                    "print(open('/proc/self/maps').read())\n";

struct path {
    char text[PATH_MAX];
};

/* Empty if too long, which no call accepts. */
PRINTF_LIKE(1) static struct path path_of(const char *format, ...)
{
    struct path path;
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(path.text, sizeof path.text, format, arguments) >= (int)sizeof path.text)
        *path.text = 0;
    va_end(arguments);
    return path;
}

static bool exists(struct path path)
{
    return access(path.text, F_OK) == 0;
}

static bool find_our_libraries(struct path *directory)
{
    Dl_info library;
    if (!dladdr(plait_version(), &library) || !realpath(library.dli_fname, directory->text))
        return fail("cannot find where libplait is installed");
    *strrchr(directory->text, '/') = 0;
    if (!exists(path_of("%s/" PLUGIN, directory->text)))
        return fail("%s has no " PLUGIN ": build Plait with a C++ compiler", directory->text);
    return true;
}

/* A wheel's own interpreter, whether or not its environment is active; else the one on PATH. */
static struct path choose_python(const char *ours)
{
    struct path beside = path_of("%s/../../../../../bin/python3", ours);
    bool in_wheel = fnmatch("*/lib*/python3*/site-packages/plait/lib", ours, 0) == 0;
    return in_wheel && exists(beside) ? beside : path_of("python3");
}

static void ask_python(struct path python, struct path *plugins)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    char *arguments[] = {python.text, "-c", (char *)list_mappings, NULL};
    pid_t child = 0;
    bool started = posix_spawnp(&child, python.text, &actions, NULL, arguments, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    FILE *mappings = fdopen(ends[0], "r");
    for (char line[2 * PATH_MAX]; mappings && fgets(line, sizeof line, mappings);) {
        const char *start = strchr(line, '/');
        const char *end = strstr(line, "/libnixl.so\n");
        if (start && end)
            *plugins = path_of("%.*s/plugins", (int)(end - start), start);
    }
    if (mappings)
        fclose(mappings);
    else
        close(ends[0]);
    if (started)
        waitpid(child, NULL, 0);
}

/* Whoever can write here can run code in every process that uses NIXL. */
static bool is_own_directory(struct path path)
{
    struct stat status;
    mkdir(path.text, 0755);
    return lstat(path.text, &status) == 0 && S_ISDIR(status.st_mode) &&
           status.st_uid == geteuid() && !(status.st_mode & 022) && access(path.text, W_OK) == 0;
}

static bool make_own_directory(struct path path)
{
    if (!is_own_directory(path))
        return fail("cannot make %s a directory that only you can change; remove it", path.text);
    return true;
}

/* In a user namespace root has the number that owns "/", but so has every other user who is not
 * mapped there. It can be taken for root's only on the system's own directories. */
static bool belongs_to_root(const char *directory, uid_t owner)
{
    static const char *const systems[] = {"/home", "/tmp", "/dev", "/dev/shm"};
    struct stat root;
    for (size_t i = 0; i < COUNT_OF(systems); i++)
        if (strcmp(directory, systems[i]) == 0 && stat("/", &root) == 0 && owner == root.st_uid)
            return true;
    return owner == 0;
}

/* Resolves `directory`, and says whether what we make in it stays ours: whoever can write to a
 * directory above can put their own in its place, unless that one is sticky. */
static bool is_safe_parent(struct path *directory)
{
    struct path above;
    if (!realpath(directory->text, above.text))
        return false;
    *directory = above;
    for (char *slash; (slash = strrchr(above.text, '/')); *slash = 0) {
        struct stat status;
        if (stat(above.text, &status) != 0)
            return false;
        if (status.st_uid != geteuid() && !belongs_to_root(above.text, status.st_uid))
            return false;
        if (status.st_mode & 022 && !(status.st_mode & S_ISVTX))
            return false;
    }
    return true;
}

static bool is_named_like_a_result(const char *path)
{
    return fnmatch("*/nixl-????????????????" OUR_PLUGINS, path, 0) == 0;
}

/* What NIXL_PLUGIN_DIR names, or named before an earlier run's result replaced it; else empty.
 * Launchers copy that result to other hosts, where anyone may have made the same path. */
static bool find_chosen(struct path *plugins)
{
    const char *named = getenv("NIXL_PLUGIN_DIR");
    if (!named || !*named)
        return true;
    if (is_named_like_a_result(named)) {
        struct path earlier = path_of("%s", named);
        if (!is_safe_parent(&earlier) || !is_named_like_a_result(earlier.text) ||
            !realpath(path_of("%s/" CHOSEN, earlier.text).text, plugins->text))
            *plugins->text = 0;
    } else if (!realpath(named, plugins->text)) {
        return fail("NIXL_PLUGIN_DIR is %s: %s", named, strerror(errno));
    }
    return true;
}

static const char *absolute_path_in(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value == '/' ? value : NULL;
}

static bool choose_in_home(struct path *cache)
{
    const char *named = absolute_path_in("XDG_CACHE_HOME");
    const char *home = absolute_path_in("HOME");
    if (!named && !home)
        return false;
    struct path parent = named ? path_of("%s", named) : path_of("%s/.cache", home);
    mkdir(parent.text, 0700);
    if (!is_safe_parent(&parent))
        return false;
    *cache = path_of("%s/plait", parent.text);
    return is_own_directory(*cache);
}

/* A directory that others could write may hold anything, so it is left for a new one. */
static bool choose_in_shared(const char *directory, struct path *cache)
{
    struct path parent = path_of("%s", directory);
    if (!is_safe_parent(&parent))
        return false;
    *cache = path_of("%s/plait-%u", parent.text, geteuid());
    if (is_own_directory(*cache))
        return true;
    *cache = path_of("%s/plait-%u-XXXXXX", parent.text, geteuid());
    return mkdtemp(cache->text) != NULL;
}

/* Containers often have no home that can be written, and Kubernetes' fsGroup lets a group write all
 * over a volume, which /tmp may be too. */
static bool choose_cache(struct path *cache)
{
    const char *temporary = absolute_path_in("TMPDIR");
    if (choose_in_home(cache) || (temporary && choose_in_shared(temporary, cache)) ||
        choose_in_shared("/tmp", cache) || choose_in_shared("/dev/shm", cache))
        return true;
    return fail("neither the cache, /tmp nor /dev/shm can hold a directory that only you can "
                "change; name such a place in XDG_CACHE_HOME");
}

static uint64_t mix_in(uint64_t hash, const char *text)
{
    do {
        hash ^= (unsigned char)*text;
        hash = random_next(&hash);
    } while (*text++);
    return hash;
}

static bool add_link(struct path target, struct path link)
{
    if (symlink(target.text, link.text) != 0 && errno != EEXIST)
        return fail("cannot make the link %s: %s", link.text, strerror(errno));
    return true;
}

/* A name that is already there stays. */
static bool link_matches(struct path from, const char *pattern, struct path to)
{
    DIR *directory = opendir(from.text);
    if (!directory)
        return fail("cannot read %s: %s", from.text, strerror(errno));
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(directory));)
        if (fnmatch(pattern, entry->d_name, FNM_PERIOD) == 0)
            ok = add_link(path_of("%s/%s", from.text, entry->d_name),
                          path_of("%s/%s", to.text, entry->d_name));
    closedir(directory);
    return ok;
}

/* NIXL would go on offering a plugin that an upgrade has removed. */
static void remove_dangling_links(struct path path)
{
    DIR *directory = opendir(path.text);
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (faccessat(dirfd(directory), entry->d_name, F_OK, 0) != 0 && errno == ENOENT)
            unlinkat(dirfd(directory), entry->d_name, 0);
    closedir(directory);
}

bool run_nixl_plugin_dir(const struct options *options)
{
    (void)options;
    struct path ours;
    struct path cache;
    struct path theirs = {""};
    if (!find_our_libraries(&ours) || !find_chosen(&theirs) || !choose_cache(&cache))
        return false;
    bool chosen = *theirs.text;
    if (!chosen)
        ask_python(choose_python(ours.text), &theirs);
    if (!*theirs.text)
        print_line(stderr, "plait: python3 cannot import nixl, so the directory holds PLAIT alone; "
                           "to keep NIXL's own plugins, name them in NIXL_PLUGIN_DIR first");

    uint64_t hash = mix_in(mix_in(chosen, ours.text), theirs.text);
    struct path top = path_of("%s/nixl-%016" PRIx64, cache.text, hash);
    struct path libraries = path_of("%s/lib", top.text);
    struct path plugins = path_of("%s" OUR_PLUGINS, top.text);
    if (!make_own_directory(top) || !make_own_directory(libraries) ||
        !make_own_directory(plugins) || !link_matches(ours, PLUGIN, plugins) ||
        !link_matches(ours, "libplait*.so*", plugins) ||
        !link_matches(ours, "libjansson.so*", plugins) ||
        !link_matches(path_of("%s/../..", ours.text), "plait.libs", top))
        return false;
    if (*theirs.text && (!link_matches(theirs, "*", plugins) ||
                         !link_matches(path_of("%s/..", theirs.text), "*.so*", libraries) ||
                         !link_matches(path_of("%s/../..", theirs.text), "*.libs", top)))
        return false;
    if (chosen && !add_link(theirs, path_of("%s/" CHOSEN, plugins.text)))
        return false;
    remove_dangling_links(plugins);
    puts(plugins.text);
    return true;
}
