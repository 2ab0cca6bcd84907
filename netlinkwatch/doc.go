// Package netlinkwatch follows the state of Linux network links: name, MAC, MTU,
// carrier, promiscuity and more.
//
// One [Monitor] serves any number of links. [Monitor.Watch] takes a link of the
// process's own network namespace by its index, and needs no privilege.
// [Monitor.Follow] keeps up with a link that is renamed, or moved to another
// namespace, given a [Locator] that finds it. Both take a function to call when the
// link may have changed, and return a [Link], whose [Link.Latest] gives the [State].
//
// The kernel's link events are incomplete, sometimes premature, and lost under
// load. So they serve only as wake-ups, after which the link is read afresh.
// That work is paced, so a storm of events cannot make the process spin. Between
// readings nothing is held in another namespace, so a dead container's is never
// kept alive.
package netlinkwatch
