/*
 * Preloaded into a verbs program, this library makes /dev/infiniband/uverbsN a
 * connection to mlx5sim. It knows nothing of the card: it passes writes, mmaps
 * and a few ioctls on, and shares the pages that the simulator asks for. An RDMA
 * netlink socket becomes a connection too, and so does a generic one for devlink.
 * shim.go describes the messages.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/genetlink.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

enum op { HELLO, COMMAND, METHOD, MAP, MAPPED, DONE, SHARE, UNSHARE, REPLY, WAIT };
enum { UVERBS_MAJOR = 231, UVERBS_MINOR = 192, MAX_DEVICES = 256, MAX_REPLY = 2048, USER_MODE_ONLY = 1 };
/* A "device" that stands for a netlink socket has one of these in place of its number. */
enum kind { NODE = 0, RDMA_NETLINK = -2, GENERIC_NETLINK = -3 };
enum { DEVLINK_FAMILY = GENL_MAX_ID };

struct header {
	uint32_t op;
	int32_t error;
	uint64_t a, b;
};

/* An open device is known by descriptor and inode, so close needs no hook. */
static struct device {
	int fd, number;
	ino_t inode;
	pthread_mutex_t exchange;
} devices[MAX_DEVICES];
static int device_count;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static int fail(int error)
{
	errno = error;
	return -1;
}

static void *raw_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	return (void *)syscall(SYS_mmap, address, size, (long)protection, (long)flags, (long)fd, offset);
}

static int is_open(const struct device *d)
{
	struct stat st;
	int saved = errno;
	int same = syscall(SYS_fstat, d->fd, &st) == 0 && S_ISSOCK(st.st_mode) && st.st_ino == d->inode;

	errno = saved;
	return same;
}

static struct device *find(int fd, enum kind kind)
{
	int count = __atomic_load_n(&device_count, __ATOMIC_ACQUIRE);

	for (int i = 0; i < count; i++)
		if (devices[i].fd == fd && (devices[i].number < 0 ? devices[i].number : NODE) == kind && is_open(&devices[i]))
			return &devices[i];
	return NULL;
}

static struct device *find_device(int fd) { return find(fd, NODE); }
static int is_netlink(int fd) { return find(fd, RDMA_NETLINK) || find(fd, GENERIC_NETLINK); }

static int remember_device(int fd, int number)
{
	struct stat st;
	int i = 0;

	if (syscall(SYS_fstat, fd, &st))
		return -1;
	pthread_mutex_lock(&table_lock);
	while (i < device_count && is_open(&devices[i]))
		i++;
	if (i < MAX_DEVICES)
		devices[i] = (struct device){ fd, number, st.st_ino, PTHREAD_MUTEX_INITIALIZER };
	if (i < MAX_DEVICES && i == device_count)
		__atomic_store_n(&device_count, i + 1, __ATOMIC_RELEASE);
	pthread_mutex_unlock(&table_lock);
	return i < MAX_DEVICES ? 0 : fail(EMFILE);
}

/* Returns N and the simulator's socket if path names uverbsN, or else -1. */
static int node_number(const char *path, struct sockaddr_un *socket_address)
{
	const char *dir;
	int number;

	if (strncmp(path, "/dev/", 5) || !(dir = getenv("MLX5SIM_DIR")))
		return -1;
	if (sscanf(path, "/dev/char/231:%d", &number) == 1)
		number -= UVERBS_MINOR;
	else if (sscanf(path, "/dev/infiniband/uverbs%d", &number) != 1)
		return -1;
	socket_address->sun_family = AF_UNIX;
	snprintf(socket_address->sun_path, sizeof(socket_address->sun_path), "%s/dev/uverbs%d", dir, number);
	return number;
}

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

static int send_message(int fd, struct header h, const void *body, size_t size, int passed)
{
	union rights rights = { .header = { .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS } };
	struct iovec parts[] = { { &h, sizeof(h) }, { (void *)body, size } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };

	if (passed >= 0) {
		memcpy(CMSG_DATA(&rights.header), &passed, sizeof(int));
		message.msg_control = &rights;
		message.msg_controllen = sizeof(rights);
	}
	while (sendmsg(fd, &message, MSG_NOSIGNAL) < 0)
		if (errno != EINTR)
			return fail(EIO);
	return 0;
}

struct reply {
	struct header header;
	char body[MAX_REPLY];
	size_t size;
	int fd;
};

static int receive_message(int fd, struct reply *r)
{
	union rights rights;
	struct iovec parts[] = { { &r->header, sizeof(r->header) }, { r->body, sizeof(r->body) } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2, .msg_control = &rights, .msg_controllen = sizeof(rights) };
	ssize_t size;

	do
		size = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
	while (size < 0 && errno == EINTR);
	if (size < (ssize_t)sizeof(r->header))
		return fail(EIO);
	if (message.msg_flags & MSG_CTRUNC)
		return fail(EMFILE);
	r->size = size - sizeof(r->header);
	r->fd = -1;
	if (CMSG_FIRSTHDR(&message))
		memcpy(&r->fd, CMSG_DATA(&rights.header), sizeof(int));
	return 0;
}

/* The simulator has one share or unshare under way per process at a time. */
static int share(char *start, size_t size)
{
	static int memory = -1;
	static pid_t owner;
	off_t offset = (uintptr_t)start;

	if (owner != getpid()) {
		memory = memfd_create("mlx5sim-dma", MFD_CLOEXEC);
		if (memory < 0 || ftruncate(memory, (off_t)1 << 48))
			return errno;
		owner = getpid();
	}
	for (size_t done = 0; done < size;) {
		ssize_t count = pwrite(memory, start + done, size - done, offset + done);

		if (count < 0 && errno != EINTR)
			return errno;
		if (count > 0)
			done += count;
	}
	if (raw_mmap(start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, memory, offset) == MAP_FAILED)
		return errno;
	return 0;
}

static int unshare_pages(char *start, size_t size)
{
	void *copy = raw_mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (copy == MAP_FAILED)
		return errno;
	memcpy(copy, start, size);
	if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
		munmap(copy, size);
		return ENOMEM;
	}
	return 0;
}

/* Sends a request, and serves the simulator until it replies. */
static int exchange(struct device *d, struct header request, const void *body, size_t size, struct reply *r)
{
	int result, cancel;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_mutex_lock(&d->exchange);
	result = send_message(d->fd, request, body, size, -1);
	while (!result && !(result = receive_message(d->fd, r)) && r->header.op != REPLY && r->header.op != WAIT) {
		int error = (r->header.op == SHARE ? share : unshare_pages)((char *)(uintptr_t)r->header.a, r->header.b);

		result = send_message(d->fd, (struct header){ DONE, error }, NULL, 0, -1);
	}
	pthread_mutex_unlock(&d->exchange);
	pthread_setcancelstate(cancel, NULL);
	return !result && r->header.error ? fail(r->header.error) : result;
}

/* As a system call would, the wait keeps the device open whoever closes it. */
static void wait_in_command(int device, int pipe)
{
	int reference = fcntl(device, F_DUPFD_CLOEXEC, 0);
	char none;

	while (read(pipe, &none, 1) < 0 && errno == EINTR)
		;
	close(pipe);
	close(reference);
}

static int connect_to(const struct sockaddr_un *address, int flags, int number)
{
	int fd = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | flags, 0), result;

	if (fd < 0)
		return -1;
	do
		result = connect(fd, (const struct sockaddr *)address, sizeof(*address));
	while (result && errno == EINTR);
	if (result || remember_device(fd, number)) {
		int error = errno;

		close(fd);
		return fail(error);
	}
	return fd;
}

static int open_device(const struct sockaddr_un *address, int number)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);
	int fd = connect_to(address, SOCK_CLOEXEC, number), faults;

	if (fd < 0)
		return fail(errno == ECONNREFUSED ? ENXIO : errno);
	/* Under Yama, the simulator may reach unshared buffers only by invitation. */
	if (!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		prctl(PR_SET_PTRACER, (unsigned long)peer.pid, 0UL, 0UL, 0UL);
	/* Keep no copy: when the simulator dies, threads that wait on it must wake. */
	faults = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY);
	send_message(fd, (struct header){ HELLO }, NULL, 0, faults);
	if (faults >= 0)
		close(faults);
	return fd;
}

static int open_netlink(enum kind kind, int type)
{
	struct sockaddr_un address = { AF_UNIX };
	const char *dir = getenv("MLX5SIM_DIR");
	int fd;

	if (!dir)
		return fail(EPROTONOSUPPORT);
	snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", dir, kind == RDMA_NETLINK ? "netlink" : "devlink");
	fd = connect_to(&address, type & SOCK_CLOEXEC, kind);
	if (fd < 0)
		return fail(errno == EMFILE ? EMFILE : EPROTONOSUPPORT);
	if (type & SOCK_NONBLOCK)
		fcntl(fd, F_SETFL, O_NONBLOCK);
	return fd;
}

/*
 * Of generic netlink, the simulator has only devlink. Such a socket starts as a
 * connection, for the sake of Go programs, whose further calls bypass libc. A call
 * through libc puts the kernel's socket in its place, and a message for devlink a
 * connection again.
 */
static void replace(int fd, int other)
{
	fcntl(other, F_SETFL, fcntl(fd, F_GETFL));
	dup3(other, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
	close(other);
}

static void use_kernel(int fd)
{
	int other;

	if (find(fd, GENERIC_NETLINK) && (other = syscall(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_GENERIC)) >= 0)
		replace(fd, other);
}

static int has_option(int fd, int name, int wanted)
{
	int value;

	return !getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof(value) }) && value == wanted;
}

static int is_for_devlink(const void *message, size_t size)
{
	static const char name[] = "devlink";
	struct nlmsghdr header;

	if (size < NLMSG_LENGTH(GENL_HDRLEN))
		return 0;
	memcpy(&header, message, sizeof(header));
	if (header.nlmsg_len > size)
		return 0;
	return header.nlmsg_type == DEVLINK_FAMILY ||
	       (header.nlmsg_type == GENL_ID_CTRL && memmem(message, header.nlmsg_len, name, sizeof(name)));
}

/* Prepares any descriptor for a message that is about to be sent on it. */
static void route_generic(int fd, const void *message, size_t size)
{
	int other;

	if (!is_for_devlink(message, size)) {
		use_kernel(fd);
	} else if (has_option(fd, SO_DOMAIN, AF_NETLINK) && has_option(fd, SO_PROTOCOL, NETLINK_GENERIC) &&
		   (other = open_netlink(GENERIC_NETLINK, SOCK_CLOEXEC)) >= 0) {
		replace(fd, other);
		remember_device(fd, GENERIC_NETLINK);
	}
}

int open(const char *path, int flags, ...)
{
	static int (*next)(const char *, int, ...);
	struct sockaddr_un address;
	int number = node_number(path, &address);
	mode_t mode = 0;
	va_list arguments;

	if (number >= 0)
		return open_device(&address, number);
	va_start(arguments, flags);
	if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(arguments, mode_t);
	va_end(arguments);
	if (!next)
		next = dlsym(RTLD_NEXT, "open");
	return next(path, flags, mode);
}

static int run_command(struct device *d, struct header request, const void *body, size_t size)
{
	int fd = d->fd;
	struct reply r;

	for (;;) {
		if (exchange(d, request, body, size, &r))
			return -1;
		if (r.header.op != WAIT)
			break;
		wait_in_command(fd, r.fd);
		if (find_device(fd) != d)
			return fail(EIO);
	}
	if (r.fd >= 0)
		memcpy(r.body, &r.fd, sizeof(int));
	if (r.size)
		memcpy((void *)(uintptr_t)r.header.a, r.body, r.size);
	return 0;
}

ssize_t write(int fd, const void *body, size_t size)
{
	static ssize_t (*next)(int, const void *, size_t);
	struct device *d = find_device(fd);

	if (d)
		return run_command(d, (struct header){ COMMAND }, body, size) ? -1 : (ssize_t)size;
	route_generic(fd, body, size);
	if (!next)
		next = dlsym(RTLD_NEXT, "write");
	return next(fd, body, size);
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	struct device *d = flags & MAP_ANONYMOUS ? NULL : find_device(fd);
	struct reply r;

	if (!d)
		return raw_mmap(address, size, protection, flags, fd, offset);
	if (exchange(d, (struct header){ MAP, 0, offset, size }, NULL, 0, &r))
		return MAP_FAILED;
	address = raw_mmap(address, size, protection, flags, r.fd, r.header.a);
	close(r.fd);
	if (address != MAP_FAILED) {
		pthread_mutex_lock(&d->exchange);
		send_message(fd, (struct header){ MAPPED, 0, r.header.a, (uintptr_t)address }, NULL, 0, -1);
		pthread_mutex_unlock(&d->exchange);
	}
	return address;
}

/* ENOTTY makes libibverbs fall back to commands by write. Counters have none. */
int ioctl(int fd, unsigned long request, ...)
{
	struct device *d = find_device(fd);
	struct ib_uverbs_ioctl_hdr *method;
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (!d)
		return syscall(SYS_ioctl, fd, request, argument);
	method = argument;
	if (request != RDMA_VERBS_IOCTL || method->object_id != UVERBS_OBJECT_COUNTERS)
		return fail(ENOTTY);
	return run_command(d, (struct header){ METHOD, 0, (uintptr_t)method }, method, method->length);
}

/* The machine's own RDMA netlink is never used, so no real device is seen. */
int socket(int domain, int type, int protocol)
{
	int fd;

	if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
		return open_netlink(RDMA_NETLINK, type);
	if (domain == AF_NETLINK && protocol == NETLINK_GENERIC && (fd = open_netlink(GENERIC_NETLINK, type)) >= 0)
		return fd;
	return syscall(SYS_socket, domain, type, protocol);
}

ssize_t sendto(int fd, const void *body, size_t size, int flags, __CONST_SOCKADDR_ARG address, socklen_t address_size)
{
	static ssize_t (*next)(int, const void *, size_t, int, __CONST_SOCKADDR_ARG, socklen_t);

	route_generic(fd, body, size);
	if (!next)
		next = dlsym(RTLD_NEXT, "sendto");
	return next(fd, body, size, flags, address, address_size);
}

ssize_t send(int fd, const void *body, size_t size, int flags)
{
	return sendto(fd, body, size, flags, (struct sockaddr *)NULL, 0);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	static ssize_t (*next)(int, const struct msghdr *, int);

	if (message->msg_iovlen)
		route_generic(fd, message->msg_iov->iov_base, message->msg_iov->iov_len);
	if (!next)
		next = dlsym(RTLD_NEXT, "sendmsg");
	return next(fd, message, flags);
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	use_kernel(fd);
	return syscall(SYS_setsockopt, fd, level, name, value, size);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	static int (*next)(int, __CONST_SOCKADDR_ARG, socklen_t);

	use_kernel(fd);
	if (!next)
		next = dlsym(RTLD_NEXT, "connect");
	return next(fd, address, size);
}

/* Netlink libraries check the addresses of both ends. Here both are port 0. */
static void netlink_address(void *address, socklen_t *size, socklen_t room)
{
	struct sockaddr_nl netlink = { AF_NETLINK };

	memcpy(address, &netlink, room < sizeof(netlink) ? room : sizeof(netlink));
	*size = sizeof(netlink);
}

int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	use_kernel(fd);
	return is_netlink(fd) ? 0 : syscall(SYS_bind, fd, address.__sockaddr__, size);
}

int getsockname(int fd, __SOCKADDR_ARG address, socklen_t *size)
{
	use_kernel(fd);
	if (!is_netlink(fd))
		return syscall(SYS_getsockname, fd, address.__sockaddr__, size);
	netlink_address(address.__sockaddr__, size, *size);
	return 0;
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	static ssize_t (*next)(int, struct msghdr *, int);
	socklen_t room = message->msg_namelen;
	ssize_t size;

	if (!next)
		next = dlsym(RTLD_NEXT, "recvmsg");
	size = next(fd, message, flags);
	if (size >= 0 && message->msg_name && is_netlink(fd))
		netlink_address(message->msg_name, &message->msg_namelen, room);
	return size;
}

static int as_node(int result, struct stat *st, int number)
{
	if (!result && number >= 0) {
		st->st_mode = (st->st_mode & ~S_IFMT) | S_IFCHR;
		st->st_rdev = makedev(UVERBS_MAJOR, UVERBS_MINOR + number);
	}
	return result;
}

int stat(const char *path, struct stat *st)
{
	struct sockaddr_un address;
	int number = node_number(path, &address);

	return as_node(syscall(SYS_newfstatat, AT_FDCWD, number < 0 ? path : address.sun_path, st, 0), st, number);
}

int fstat(int fd, struct stat *st)
{
	struct device *d = find_device(fd);

	return as_node(syscall(SYS_fstat, fd, st), st, d ? d->number : -1);
}

/* Libraries built against glibc before 2.33, or for large files, use these names. */
int __xstat(int version, const char *path, struct stat *st) { return stat(path, st); }
int __fxstat(int version, int fd, struct stat *st) { return fstat(fd, st); }
int stat64(const char *path, struct stat64 *st) { return stat(path, (struct stat *)st); }
int fstat64(int fd, struct stat64 *st) { return fstat(fd, (struct stat *)st); }
int open64(const char *, int, ...) __attribute__((alias("open")));
void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));
