// A workflow's steps as a tree, which one step changes in a time that does not grow with their number.
//
// A step's `place` in its `parent` call is a path: "3" is the body's third await, and "3.2.1" is the first await of the
// second branch of the gather there. So a node is a step, a gather or a branch, and its `nodes` are under their numbers.

const newNode = (above, number, kind) => ({ above, number, kind, nodes: [], counts: {}, key: `${above?.key}.${number}` });

export class StepTree {
  root = newNode(null, 0, "root");
  // By id: each step's node, and the steps that have no result.
  nodes = new Map();
  open = new Map();

  put(steps) {
    steps.forEach((step) => this.#put(step));
    return this;
  }

  // Each node `counts` the statuses of the steps at and below it.
  #put(given) {
    const step = { waits: [], children: [], past_reviews: [], ...given };
    if (step.waits.length || step.children.some((child) => child.status === "waiting")) step.status = "waiting";
    const node = this.nodes.get(step.id) ?? this.#add(step);
    for (let one = node; one; one = one.above) {
      if (node.step) one.counts[node.step.status]--;
      one.counts[step.status] = (one.counts[step.status] ?? 0) + 1;
    }
    node.step = step;
    step.result ? this.open.delete(step.id) : this.open.set(step.id, step);
  }

  #add({ id, parent, place }) {
    let node = this.nodes.get(parent) ?? this.root;
    // A tool's question to the user has no place, and goes last.
    (place || `${node.nodes.length || 1}`).split(".").forEach((number, depth) => {
      node = node.nodes[number] ??= newNode(node, Number(number), depth % 2 ? "branch" : "gather");
    });
    this.nodes.set(id, Object.assign(node, { kind: "step" }));
    return node;
  }
}
