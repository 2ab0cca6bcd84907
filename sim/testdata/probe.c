/*
 * A verbs client that does exactly as it is told, mistakes included. It opens a
 * raw QP to send and an RSS QP over one WQ to receive, prints the sending QP's
 * number, its buffer's lkey and address, and then answers each line of input,
 * "command [number] [number] [hex bytes]", with a line of numbers.
 */
#include <endian.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <linux/genetlink.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { BUFFER = 1 << 20, SLOT = 2048, RECEIVE_AT = BUFFER / 2, PATIENCE = 20 };

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_comp_channel *channel;
static struct ibv_cq *send_cq, *receive_cq;
static struct ibv_qp *sender, *receiver;
static struct ibv_wq *wq;
static struct ibv_rwq_ind_table *table;
static struct mlx5dv_qp direct;
static uint8_t *buffer, key[40], bytes[4096];
static unsigned posted, half, size;
/* The last port, which in switchdev mode is the one with the cable. */
static uint8_t port;

static void *need(void *made, const char *what)
{
	if (!made) {
		printf("%s: %s\n", what, strerror(errno));
		exit(1);
	}
	return made;
}

static int outcome(void *made) { return made ? 0 : errno; }

static int modify(enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state, .port_num = port };

	return ibv_modify_qp(sender, &attr, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0));
}

static struct ibv_qp *rss_qp(uint64_t fields, uint32_t flags)
{
	struct mlx5dv_qp_init_attr dv = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, .create_flags = flags };
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RAW_PACKET, .pd = pd, .rwq_ind_tbl = table,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, fields },
	};

	return mlx5dv_create_qp(context, &attr, &dv);
}

static void open_sender(struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attr = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET, .cap = { .max_send_wr = 64, .max_send_sge = 1 } };
	struct mlx5dv_obj object = { .qp.out = &direct };

	object.qp.in = sender = need(ibv_create_qp(pd, &attr), "QP");
	mlx5dv_init_obj(&object, MLX5DV_OBJ_QP);
	modify(IBV_QPS_INIT);
	modify(IBV_QPS_RTR);
	modify(IBV_QPS_RTS);
	printf("%u %u %lu", sender->qp_num, mr->lkey, (unsigned long)buffer);
}

static void open_all(uint32_t wq_flags)
{
	struct ibv_wq_init_attr wq_attr = { .wq_type = IBV_WQT_RQ, .max_wr = 64, .max_sge = 2, .comp_mask = IBV_WQ_INIT_ATTR_FLAGS, .create_flags = wq_flags };
	struct ibv_device_attr_ex device;

	context = need(ibv_open_device(need(*(struct ibv_device **)need(ibv_get_device_list(NULL), "list"), "device")), "open");
	need(ibv_query_device_ex(context, NULL, &device) ? NULL : &device, "query");
	port = device.orig_attr.phys_port_cnt;
	wq_attr.pd = pd = need(ibv_alloc_pd(context), "PD");
	buffer = mmap(NULL, BUFFER, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	mr = need(ibv_reg_mr(pd, buffer, BUFFER, IBV_ACCESS_LOCAL_WRITE), "MR");
	channel = need(ibv_create_comp_channel(context), "channel");
	send_cq = need(ibv_create_cq(context, 7, NULL, NULL, 0), "CQ");
	wq_attr.cq = receive_cq = need(ibv_create_cq(context, 64, NULL, channel, 0), "CQ");
	wq = need(ibv_create_wq(context, &wq_attr), "WQ");
	ibv_modify_wq(wq, &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY });
	open_sender(send_cq);
	if (!device.rss_caps.max_rwq_indirection_tables)
		return; /* a card without tables can only be sent on */
	table = need(ibv_create_rwq_ind_table(context, &(struct ibv_rwq_ind_table_init_attr){ .ind_tbl = &wq }), "table");
	receiver = need(rss_qp(0, 0), "RSS QP");
}

enum { DROP = 1, COUNT = 2, KEPT = 16 };

/* The latest rules and counters, by the order in which they were made. Rules count on the last. */
static struct ibv_flow *rules[KEPT];
static struct ibv_counters *counters[KEPT];
static unsigned rules_made, counters_made;

static void add_spec(struct ibv_flow_attr *rule, const void *spec, size_t size)
{
	memcpy((char *)rule + rule->size, spec, size);
	rule->size += size;
	rule->num_of_specs++;
}

/* bytes is struct ibv_flow_eth_filter twice: the value and the mask. */
static int add_rule(int priority, int flags, int actions)
{
	struct {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec room[3];
	} rule = { { .size = sizeof(rule.attr), .priority = priority, .port = port, .flags = flags } };
	struct ibv_flow_spec_counter_action count = { IBV_FLOW_SPEC_ACTION_COUNT, sizeof(count), counters[(counters_made - 1) % KEPT] };
	struct ibv_flow_spec_action_drop drop = { IBV_FLOW_SPEC_ACTION_DROP, sizeof(drop) };
	struct ibv_flow_spec_eth eth = { IBV_FLOW_SPEC_ETH, sizeof(eth) };
	struct ibv_flow *made;

	memcpy(&eth.val, bytes, sizeof(eth.val));
	memcpy(&eth.mask, bytes + sizeof(eth.val), sizeof(eth.mask));
	add_spec(&rule.attr, &eth, sizeof(eth));
	if (actions & DROP)
		add_spec(&rule.attr, &drop, sizeof(drop));
	if (actions & COUNT)
		add_spec(&rule.attr, &count, sizeof(count));
	if ((made = ibv_create_flow(receiver, &rule.attr)))
		rules[rules_made++ % KEPT] = made;
	return outcome(made);
}

/* Makes counters that have packets at index 0 and bytes at index 1. */
static int add_counters(void)
{
	struct ibv_counters *made = ibv_create_counters(context, &(struct ibv_counters_init_attr){});

	if (!made)
		return errno;
	counters[counters_made++ % KEPT] = made;
	return ibv_attach_counters_point_flow(made, &(struct ibv_counter_attach_attr){ IBV_COUNTER_PACKETS, 0 }, NULL) ||
	       ibv_attach_counters_point_flow(made, &(struct ibv_counter_attach_attr){ IBV_COUNTER_BYTES, 1 }, NULL);
}

/* Prints the error, the packets and the bytes. */
static void read_counters(unsigned which, unsigned room)
{
	uint64_t values[2] = {};
	int error = ibv_read_counters(counters[which], values, room, 0);

	printf("%d %lu %lu", error, (unsigned long)values[0], (unsigned long)values[1]);
}

/* Each WQE gets two adjacent segments, the first of them split bytes long. */
static int post_receives(unsigned count, unsigned split)
{
	int error = 0;

	while (count-- && !error) {
		uintptr_t slot = (uintptr_t)buffer + RECEIVE_AT + posted++ % 64 * SLOT;
		struct ibv_sge list[] = { { slot, split, mr->lkey }, { slot + split, split, mr->lkey } };
		struct ibv_recv_wr *bad, request = { .wr_id = slot, .sg_list = list, .num_sge = 2 };

		error = ibv_post_wq_recv(wq, &request, &bad);
	}
	return error;
}

/* Prints the status, the length, and for a frame that fits its slot its bytes. */
static void complete(struct ibv_cq *cq)
{
	struct ibv_wc wc = { .status = -1 };

	for (time_t end = time(NULL) + PATIENCE; !ibv_poll_cq(cq, 1, &wc) && time(NULL) < end;)
		usleep(200);
	printf("%d %u", (int)wc.status, wc.status ? 0 : wc.byte_len);
	for (unsigned i = 0; cq == receive_cq && !wc.status && wc.byte_len <= SLOT && i < wc.byte_len; i++)
		printf(" %u", ((uint8_t *)wc.wr_id)[i]);
}

enum { TENANT_WQES = 256, PAGE = 4096 };

static unsigned tenants;

/*
 * Makes all that a daemon needs for one more NIC, whose address is 02:01:00:00
 * and its number. Its CQ is armed, and its frames overwrite one another.
 */
static void add_tenant(void)
{
	void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_sge slot = { (uintptr_t)page, PAGE, ((struct ibv_mr *)need(ibv_reg_mr(pd, page, PAGE, IBV_ACCESS_LOCAL_WRITE), "MR"))->lkey };
	struct ibv_cq *cq = need(ibv_create_cq(context, TENANT_WQES, NULL, need(ibv_create_comp_channel(context), "channel"), 0), "CQ");
	struct ibv_recv_wr *bad, request = { .sg_list = &slot, .num_sge = 1 };

	wq = need(ibv_create_wq(context, &(struct ibv_wq_init_attr){ .max_wr = TENANT_WQES, .max_sge = 1, .pd = pd, .cq = cq }), "WQ");
	ibv_modify_wq(wq, &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY });
	for (int i = 0; i < TENANT_WQES; i++)
		ibv_post_wq_recv(wq, &request, &bad);
	ibv_req_notify_cq(cq, 0);
	table = need(ibv_create_rwq_ind_table(context, &(struct ibv_rwq_ind_table_init_attr){ .ind_tbl = &wq }), "table");
	receiver = need(rss_qp(0, 0), "RSS QP");
	memset(bytes, 0, 2 * sizeof(struct ibv_flow_eth_filter));
	memcpy(bytes, (uint8_t[]){ 2, 1, 0, 0, tenants >> 8, tenants }, 6);
	memset(bytes + sizeof(struct ibv_flow_eth_filter), 0xff, 6);
	errno = add_rule(0, 0, 0);
	need(errno ? NULL : bytes, "rule");
	tenants++;
}

static int add_tenants(unsigned count)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	while (count--)
		add_tenant();
	return 0;
}

static int readable(int fd) { return poll(&(struct pollfd){ fd, POLLIN }, 1, PATIENCE * 1000) == 1; }

static int async_event(void)
{
	struct ibv_async_event event;

	if (!readable(context->async_fd) || ibv_get_async_event(context, &event))
		return -1;
	ibv_ack_async_event(&event);
	return event.event_type;
}

static int completion_event(void)
{
	struct ibv_cq *cq;
	void *unused;

	if (!readable(channel->fd) || ibv_get_cq_event(channel, &cq, &unused))
		return -1;
	ibv_ack_cq_events(cq, 1);
	return 0;
}

static int write_blocks(unsigned index)
{
	for (unsigned i = 0; i < size; i++)
		((uint8_t *)direct.sq.buf)[(index * 64 + i) % (direct.sq.wqe_cnt * 64)] = bytes[i];
	return 0;
}

static int ring(void)
{
	uint64_t value;

	memcpy(&value, bytes, sizeof(value));
	__atomic_store_n((uint64_t *)((char *)direct.bf.reg + half), value, __ATOMIC_SEQ_CST);
	half ^= direct.bf.size;
	return 0;
}

static int close_receiver(void)
{
	return ibv_destroy_qp(receiver) || ibv_destroy_rwq_ind_table(table) || ibv_destroy_wq(wq) || ibv_destroy_cq(receive_cq);
}

static pthread_t closer;

static void *run_closer(void *unused) { return (void *)(intptr_t)close_receiver(); }

static int join_closer(void)
{
	void *result;

	return pthread_join(closer, &result) || result;
}

/* Lists the devices anew, and says whether the path of the first exists. */
static int path_exists(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	return list && *list && !access((*list)->ibdev_path, F_OK);
}

static struct ibv_cq *compressing_cq(void)
{
	struct mlx5dv_cq_init_attr dv = { .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE, .cqe_comp_res_format = MLX5DV_CQE_RES_FORMAT_HASH };

	return ibv_cq_ex_to_cq(need(mlx5dv_create_cq(context, &(struct ibv_cq_init_attr_ex){ .cqe = 7 }, &dv), "CQ"));
}

/* Prints the receive CQ's slot at an index, once the card has written it. */
static void print_cqe(unsigned index)
{
	struct mlx5dv_cq cq = {};
	volatile uint8_t *cqe;

	mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { receive_cq, &cq } }, MLX5DV_OBJ_CQ);
	cqe = (uint8_t *)cq.buf + index * 64;
	for (time_t end = time(NULL) + PATIENCE; cqe[63] >> 4 == MLX5_CQE_INVALID && time(NULL) < end;)
		usleep(200);
	for (int i = 0; i < 64; i++)
		printf("%u ", cqe[i]);
}

/* Asks generic netlink for the family that bytes names. Go programs write without libc. */
static int find_family(int through_libc)
{
	struct {
		struct nlmsghdr header;
		struct genlmsghdr generic;
		struct nlattr attribute;
		char name[GENL_NAMSIZ];
	} request = { { sizeof(request), GENL_ID_CTRL, NLM_F_REQUEST }, { CTRL_CMD_GETFAMILY }, { NLA_HDRLEN + GENL_NAMSIZ, CTRL_ATTR_FAMILY_NAME } };
	struct nlmsghdr reply = {};
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	ssize_t sent;

	memcpy(request.name, bytes, size);
	sent = through_libc ? write(fd, &request, sizeof(request)) : syscall(SYS_write, fd, &request, sizeof(request));
	if (sent > 0 && readable(fd))
		syscall(SYS_read, fd, &reply, sizeof(reply));
	close(fd);
	return reply.nlmsg_type != GENL_ID_CTRL;
}

static void print_parsers(void)
{
	struct mlx5dv_context dv = { .comp_mask = MLX5DV_CONTEXT_MASK_SWP | MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS };

	need(mlx5dv_query_device(context, &dv) ? NULL : &dv, "query");
	printf("%u %u %u", dv.sw_parsing_caps.sw_parsing_offloads, dv.sw_parsing_caps.supported_qpts, dv.tunnel_offloads_caps);
}

static void obey(const char *command, unsigned long a, unsigned long b)
{
#define ON(name, result) if (!strcmp(command, name)) { printf("%d", (int)(result)); return; }
#define DO(name, action) if (!strcmp(command, name)) { action; return; }
	ON("fill", (memcpy(buffer + a, bytes, size), 0))
	ON("write", write_blocks(a))
	ON("record", (direct.dbrec[MLX5_SND_DBR] = htobe32(a), 0))
	ON("ring", ring())
	ON("modify", modify(a))
	ON("rule", add_rule(a, b, 0))
	ON("rule-with", add_rule(0, b, a))
	ON("destroy-rule", ibv_destroy_flow(rules[a]))
	ON("counters", add_counters())
	ON("destroy-counters", ibv_destroy_counters(counters[a]))
	ON("rss", (memcpy(key, bytes, size), outcome(receiver = rss_qp(a, b))))
	ON("post", post_receives(a, b))
	ON("arm", ibv_req_notify_cq(receive_cq, 0))
	ON("moderate", ibv_modify_cq(receive_cq, &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE, { a, b } }))
	ON("interrupt", completion_event())
	ON("event", async_event())
	ON("query", ibv_query_port(context, port, &(struct ibv_port_attr){}))
	ON("destroy-cq", ibv_destroy_cq(send_cq))
	ON("destroy-wq", ibv_destroy_wq(wq))
	ON("destroy-pd", ibv_dealloc_pd(pd))
	ON("destroy-receiver", ibv_destroy_qp(receiver))
	ON("close-receiver", close_receiver())
	ON("start-closing", pthread_create(&closer, NULL, run_closer, NULL))
	ON("end-closing", join_closer())
	ON("path-exists", path_exists())
	ON("cq", outcome(ibv_create_cq(context, 7, NULL, NULL, 0)))
	ON("family", find_family(a))
	ON("tenants", add_tenants(a))
	DO("sender", open_sender(a ? compressing_cq() : send_cq))
	DO("sent", complete(send_cq))
	DO("received", complete(receive_cq))
	DO("read", read_counters(a, b))
	DO("parsers", print_parsers())
	DO("cqe", print_cqe(a))
	printf("unknown command");
}

int main(int argc, char **argv)
{
	static char line[2 * sizeof(bytes) + 100], hex[sizeof(line)];
	char command[32];
	unsigned long a, b;

	for (open_all(atoi(argv[1])); puts(""), fflush(stdout), fgets(line, sizeof(line), stdin);) {
		hex[0] = 0;
		sscanf(line, "%31s %lu %lu %s", command, &a, &b, hex);
		for (size = 0; hex[2 * size]; size++)
			sscanf(hex + 2 * size, "%2hhx", &bytes[size]);
		obey(command, a, b);
	}
	return 0;
}
